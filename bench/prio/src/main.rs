//! Sums vectors of 16-bit values by `Prio3SumVec`, with two servers.
//!
//! `prio-peer VALUES INPUT OUTPUT` reads the clients' little-endian vectors, end to end, writes the sums as
//! 64-bit integers, and prints the CPU time as JSON. Messages are never encoded or sent.

use std::error::Error;
use std::time::Duration;
use std::{env, fs};

use cpu_time::ProcessTime;
use prio::vdaf::prio3::{Prio3SumVec, optimal_chunk_length};
use prio::vdaf::{Aggregatable, Aggregator, Client, Collector, VerifyTransition};

const CONTEXT: &[u8] = b"race";
const VERIFY_KEY: [u8; 32] = [1; 32];

fn main() -> Result<(), Box<dyn Error>> {
    let [_, values, input, output] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: prio-peer VALUES INPUT OUTPUT".into());
    };
    let (values, input): (usize, _) = (values.parse()?, fs::read(input)?);
    let prio = Prio3SumVec::new_sum_vec(2, u16::MAX.into(), values, optimal_chunk_length(16 * values))?;

    let mut totals = [prio.aggregate_init(&()), prio.aggregate_init(&())];
    let (mut clients, mut servers) = (Duration::ZERO, Duration::ZERO);
    for (client, bytes) in input.chunks(2 * values).enumerate() {
        let vector = bytes.as_chunks().0.iter().map(|&value| u16::from_le_bytes(value).into()).collect();
        let (nonce, clock) = ((client as u128).to_le_bytes(), ProcessTime::now());
        let (public, shares) = prio.shard(CONTEXT, &vector, &nonce)?;
        clients += clock.elapsed();

        let clock = ProcessTime::now();
        let begin =
            |(server, share)| prio.verify_init(&VERIFY_KEY, CONTEXT, server, &(), &nonce, &public, share);
        let (states, verifiers): (Vec<_>, Vec<_>) =
            shares.iter().enumerate().map(begin).collect::<Result<_, _>>()?;
        let message = prio.verifier_shares_to_message(CONTEXT, &(), verifiers)?;
        for (total, state) in totals.iter_mut().zip(states) {
            match prio.verify_next(CONTEXT, state, message.clone())? {
                VerifyTransition::Finish(share) => total.accumulate(&share)?,
                VerifyTransition::Continue(..) => return Err("Prio3 has one round".into()),
            }
        }
        servers += clock.elapsed();
    }
    let sums = prio.unshard(&(), totals, input.len() / (2 * values))?;
    fs::write(output, sums.iter().flat_map(|&sum| (sum as u64).to_le_bytes()).collect::<Vec<u8>>())?;
    println!(r#"{{"clients_s": {}, "servers_s": {}}}"#, clients.as_secs_f64(), servers.as_secs_f64());
    Ok(())
}
