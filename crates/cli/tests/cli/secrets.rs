//! Secrets stay out of debug output and of freed memory.

use hushsum::crypto::{ExchangeKey, Secret};
use hushsum::{Envelope, Inputs, Ledger, MemoryLedger, Rng, Update};
use hushsum_net::Contribution;

#[test]
fn debug_output_does_not_depend_on_a_secret() {
    let [one, other] = [1u8, 2].map(|byte| {
        let (secret, updates) = (Secret::new([byte; 32]), [Update::from(vec![byte])]);
        let (ledger, weights) = (MemoryLedger::default(), [byte.into()]);
        ledger.claim_vector(secret.expose()).unwrap();
        let mut contribution = Contribution::new("id", updates[0].clone());
        contribution.weight = Some(byte.into());
        format!(
            "{secret:?} {:?} {:?} {:?} {:?} {ledger:?} {contribution:?}",
            Rng::insecure_from_seed(byte.into()),
            ExchangeKey::from_secret(&secret),
            Inputs { weights: Some(&weights), ..Inputs::new(&updates) },
            Envelope { peer: 0, bytes: vec![byte] },
        )
    });
    assert_eq!(one, other);
}

#[cfg(target_os = "linux")]
mod memory {
    use std::fs::File;
    use std::io::{Read, Write};
    use std::os::unix::fs::FileExt;

    use hushsum::Tensor;
    use hushsum_files::TensorFile;

    use crate::lab::*;

    /// The values of an update, whose bytes are all alike.
    const LEN: usize = 8000;

    /// Whether this process holds a long run of this byte. It allocates nothing, which could overwrite one.
    fn holds(maps: &mut String, byte: u8) -> bool {
        maps.clear();
        File::open("/proc/self/maps").unwrap().read_to_string(maps).unwrap();
        let (memory, mut page) = (File::open("/proc/self/mem").unwrap(), [0; 1 << 12]);
        let address = |hex| u64::from_str_radix(hex, 16).unwrap();
        let writable = maps.lines().filter_map(|line| line.split_once(" rw")?.0.split_once('-'));
        let found =
            writable.flat_map(|(start, end)| (address(start)..address(end)).step_by(1 << 12)).any(|at| {
                memory.read_exact_at(&mut page, at).is_ok()
                    && page.chunks(256).any(|run| run.iter().all(|&b| b == byte))
            });
        page.fill(0);
        std::hint::black_box(&page);
        found
    }

    #[test]
    fn a_dropped_update_leaves_no_copy() {
        let maps = &mut String::with_capacity(1 << 20);
        let tensor = Tensor::new(&[LEN], vec![0xd1u8; LEN]).unwrap();
        assert!(holds(maps, 0xd1));
        drop(tensor);
        assert!(!holds(maps, 0xd1));

        let lab = Lab::new();
        let entry = format!(r#"{{"w":{{"dtype":"U8","shape":[{LEN}],"data_offsets":[0,{LEN}]}}}}"#);
        let array = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({LEN},), }}");
        for (byte, header) in [(0xd2, safetensors(&entry, &[])), (0xd3, npy(&array, &[]))] {
            // In short pieces, so that the test itself makes no copy.
            let mut file = File::create(lab.path("update")).unwrap();
            file.write_all(&header).unwrap();
            (0..LEN / 8).for_each(|_| file.write_all(&[byte; 8]).unwrap());
            let opened = TensorFile::open(&lab.path("update")).unwrap();
            assert!(!holds(maps, byte), "{byte:x} was read with the header");
            let update = opened.read().unwrap();
            assert!(holds(maps, byte));
            drop(update);
            assert!(!holds(maps, byte), "{byte:x}");
        }
    }
}
