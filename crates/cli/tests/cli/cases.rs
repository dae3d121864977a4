//! Inputs that break other aggregation tools.

use std::fs;

use hushsum::DType::{Bfloat16, Bool, Float16, Float32, Float64, Int64};
use hushsum::{Tensor, Update};

use crate::lab::*;

#[test]
fn nothing_is_clipped_silently() {
    for rule in ["mean", "median"] {
        assert_close(&aggregate(rule, &holding(&[9.0, 10.0, 11.0].repeat(2))), &[10.0]);
        assert_close(&aggregate(rule, &holding(&[3000.0, 4000.0, 5000.0].repeat(2))), &[4000.0]);
    }
    assert_close(&aggregate("mean", &holding(&[9.0, 10.0, 11.0])), &[10.0]);
    refuse("bounded-mean", &holding(&[9.0, 10.0, 11.0].repeat(2)), &["--range"]);
    assert_close(&aggregate("bounded-mean --range 16", &holding(&[9.0, 10.0, 11.0].repeat(2))), &[10.0]);
}

#[test]
fn a_value_out_of_range_is_refused_by_its_holder() {
    let mut updates = vec![vector(Float64, &[0.5]); 5];
    updates[3] = vector(Float64, &[1e30]);
    for rule in ["sum", "mean", "mean --bits 16 --range 1", "bounded-mean", "median --bits 8 --range 1"] {
        refuse(rule, &updates, &["p3.npz", "party 3", "\"w\"", "1e30", "--range"]);
    }
    assert_close(&aggregate("mean --bits 16 --range 1 --clip", &updates), &[0.6]);
    assert_close(&aggregate("bounded-mean --clip", &updates), &[0.6]);
}

#[test]
fn weights_may_be_large_or_small() {
    assert_close(&aggregate("mean --weights 60000,60000,60000", &holding(&[0.5; 3])), &[0.5]);
    assert_close(&aggregate("mean --weights 1,2,5", &holding(&[1.0, 2.0, 4.0])), &[3.125]);
    assert_close(&aggregate("sum --weights 1,2,5", &holding(&[1.0, 2.0, 4.0])), &[25.0]);
    assert_close(&aggregate("mean --weights 1,2,5 --bits 8 --range 4", &holding(&[1.0, 2.0, 4.0])), &[3.125]);
    refuse("mean --weights 1,2,5 --max-weight 4 --bits 8 --range 4", &holding(&[1.0; 3]), &["weight"]);
}

#[test]
fn many_clients_do_not_overflow() {
    let lab = Lab::new();
    lab.save("half.npy", &vector(Float32, &[0.5]));
    // With few faults the ring is sparse, which saves a minute of key agreement and leaves the encoding alone.
    lab.run(&format!("simulate mean --faulty 2 --dropouts 2 {} -o out.npy", "half.npy ".repeat(1100)));
    assert_close(&lab.load("out.npy"), &[0.5]);
}

#[test]
fn negative_values_have_no_offset() {
    for parties in 3..=9 {
        let committees = ["median", "sign", "bounded-mean --range 2"].into_iter().filter(|_| parties > 3);
        for rule in committees.chain(["mean", "mean --bits 8 --range 2"]) {
            assert_eq!(values(&aggregate(rule, &holding(&vec![-1.0; parties]))), [-1.0], "{rule}, {parties}");
        }
    }
}

#[test]
fn the_top_of_the_range_does_not_carry() {
    let top = [0.0, 4.0, 0.0, 4.0, 4.0, 0.0];
    for parties in [4, 7, 8] {
        for rule in ["mean --range 4", "mean --bits 8 --range 4", "bounded-mean --range 4"] {
            assert_eq!(values(&aggregate(rule, &vec![vector(Float32, &top); parties])), top, "{rule}");
        }
    }
}

#[test]
fn integer_counters_stay_integer_scalars() {
    let counter = |count: i64| Update::new([("steps", Tensor::new(&[], vec![count]).unwrap())]).unwrap();
    assert_eq!(aggregate("mean", &[100, 200, 300].map(counter)), counter(200));
    for rule in ["median", "median --bits 4", "median --bits 4 --range 1", "bounded-mean --range 512"] {
        assert_eq!(aggregate(rule, &[100, 200, 300, 100, 200, 300].map(counter)), counter(200), "{rule}");
    }
    assert_eq!(aggregate("mean", &[1, 2, 3, 4].map(counter)), counter(2), "ties go to even");
    let beyond_float64 = (1 << 55) + 1;
    for rule in ["mean", "median"] {
        assert_eq!(aggregate(rule, &[beyond_float64; 4].map(counter)), counter(beyond_float64));
    }
}

#[test]
fn a_result_that_its_dtype_cannot_hold_is_an_error() {
    refuse("sum", &vec![vector(hushsum::DType::Int8, &[100.0]); 3], &["\"w\"", "int8"]);
    refuse("sum", &vec![vector(Float16, &[60000.0]); 3], &["\"w\"", "float16"]);
}

#[test]
fn odd_shapes_come_back_unchanged() {
    let update = Update::new([
        ("scalar", tensor(Float32, &[], &[1.0])),
        ("empty", tensor(Float32, &[0], &[])),
        ("hollow", tensor(Int64, &[2, 0, 3], &[])),
        ("one", tensor(Float64, &[1], &[1.0])),
        ("mask", tensor(Bool, &[2, 1], &[1.0, 1.0])),
    ])
    .unwrap();
    for rule in &RULES[1..] {
        assert_eq!(aggregate(rule, &vec![update.clone(); 4]), update, "{rule}");
        let nothing = vector(Float32, &[]);
        assert_eq!(aggregate(rule, &vec![nothing.clone(); 4]), nothing, "{rule}");
    }
}

#[test]
fn memory_layout_and_byte_order_do_not_matter() {
    let lab = Lab::new();
    let names = ["dtypes.safetensors", "fortran.npz", "big-endian.npz", "deflated.npz", "zip64.npz"];
    names.iter().for_each(|name| _ = fs::copy(fixture(name), lab.path(name)).unwrap());
    for rule in ["mean", "median"] {
        lab.run(&format!("simulate {rule} {} -o out.npz", names.join(" ")));
        assert_eq!(lab.load("out.npz"), lab.load(names[0]), "{rule}");
    }
}

#[test]
fn half_precision_stays_half_precision() {
    for dtype in [Float16, Bfloat16] {
        let updates = [1.0, 2.0, 3.0, 1.0, 2.0, 3.0].map(|value| vector(dtype, &[value]));
        for rule in ["mean", "median", "bounded-mean --range 4"] {
            assert_eq!(aggregate(rule, &updates), vector(dtype, &[2.0]), "{rule}");
        }
    }
}

#[test]
fn the_order_of_keys_does_not_matter() {
    let lab = Lab::new();
    let entry =
        |name, at: u8| format!(r#""{name}":{{"dtype":"U8","shape":[],"data_offsets":[{at},{}]}}"#, at + 1);
    lab.write("ab", safetensors(&format!("{{{},{}}}", entry("a", 0), entry("b", 1)), &[1, 2]));
    lab.write("ba", safetensors(&format!("{{{},{}}}", entry("b", 0), entry("a", 1)), &[2, 1]));
    for rule in ["mean", "median"] {
        lab.run(&format!("simulate {rule} ba ab ba ab ba -o out.npz"));
        assert_eq!(lab.load("out.npz"), lab.load("ab"));
    }
}

#[test]
fn a_layout_mismatch_names_the_file_the_party_and_the_tensor() {
    let one = || tensor(Float32, &[1], &[1.0]);
    let strangers = [
        (vector(Float32, &[1.0, 1.0]), "\"w\" has shape [2]"),
        (vector(Float64, &[1.0]), "\"w\" has dtype float64"),
        (Update::new([("v", one())]).unwrap(), "\"w\" is missing"),
        (Update::new([("w", one()), ("x", one())]).unwrap(), "\"x\""),
    ];
    for (party, (stranger, complaint)) in strangers.into_iter().enumerate() {
        let mut updates = holding(&[1.0; 4]);
        updates[party] = stranger;
        for rule in ["mean", "median"] {
            refuse(rule, &updates, &[&format!("p{party}.npz"), &format!("party {party}"), complaint]);
        }
    }
}

#[test]
fn nan_and_infinity_are_refused_by_their_holder() {
    for (rule, bad) in RULES.into_iter().flat_map(|rule| [f64::NAN, f64::NEG_INFINITY].map(|bad| (rule, bad)))
    {
        refuse(rule, &holding(&[0.5, 0.5, bad, 0.5, 0.5]), &["p2.npz", "party 2", "\"w\"", "finite"]);
    }
    refuse("mean --range 1 --clip", &holding(&[0.5, f64::INFINITY, 0.5]), &["party 1", "finite"]);
}

#[test]
fn rounding_has_no_bias() {
    let step = 1.0 / 128.0;
    for rule in ["mean", "bounded-mean"] {
        let updates = vec![vector(Float32, &[0.3 * step; 10_000]); 4];
        let result = values(&aggregate(&format!("{rule} --bits 8 --range 1"), &updates));
        let steps = result.iter().sum::<f64>() / 10_000.0 / step;
        assert!((steps - 0.3).abs() < 0.015, "{rule}: {steps}");
    }
}

#[test]
fn bad_settings_say_what_would_fit() {
    for rule in ["mean", "median", "bounded-mean"] {
        for range in ["0", "-1", "NaN", "-inf", "-1e-3"] {
            refuse(
                &format!("{rule} --bits 8 --range {range}"),
                &holding(&[0.5; 4]),
                &["--range", "positive"],
            );
        }
        refuse(&format!("{rule} --bits 0 --range 1"), &holding(&[0.5; 4]), &["--bits", "1 to "]);
        refuse(&format!("{rule} --faulty 4"), &holding(&[0.5; 4]), &["does not fit"]);
    }
    refuse("mean --dropouts 4", &holding(&[0.5; 5]), &["--dropouts", "at most 1"]);
    refuse("quantile --q 0", &holding(&[0.5; 5]), &["--q", "does not fit"]);
}

#[test]
fn a_robust_rule_cannot_hide_behind_the_sum() {
    refuse("krum", &holding(&[0.5; 5]), &["secure sum", "median"]);
    refuse("median --threat curious", &holding(&[0.5; 5]), &["--threat", "only sum and mean have a server"]);
}

#[test]
fn an_outlier_does_not_move_the_median() {
    assert_eq!(values(&aggregate("median", &holding(&[1.0, 2.0, 3.0, 4.0, 1e9]))), [3.0]);
}

#[test]
fn absent_parties_do_not_drag_the_median() {
    let updates = holding(&(1..=13).map(f64::from).collect::<Vec<_>>());
    let median = values(&aggregate("median --drop 5,6,7", &updates));
    assert!(median == [5.0] || median == [9.0], "{median:?}");
}

#[test]
fn the_median_of_zeros_is_exactly_zero() {
    for rule in ["median", "median --bits 10"] {
        assert_eq!(values(&aggregate(rule, &holding(&[0.0, -0.0, -0.0, 0.0, -0.0]))), [0.0]);
    }
}

#[test]
fn a_model_larger_than_a_message_goes_in_segments() {
    let ramp =
        |party: i32| Update::from((0..1_500_001).map(|at| (at % 251 + party) as f32).collect::<Vec<_>>());
    let updates = [0, 1, 2, 5].map(ramp);
    assert!(aggregate("mean", &updates) == ramp(2));
    let bytes =
        |party: i32| Update::from((0..1_500_001).map(|at| (at % 251 + party) as u8).collect::<Vec<_>>());
    assert!(aggregate("median", &[0, 2, 2, 5].map(bytes)) == bytes(2));
}

#[test]
fn differences_are_taken_from_the_base() {
    let lab = Lab::new();
    let model = |weight: f64| vector(Float32, &[1000.0 + weight, f64::NEG_INFINITY]);
    let files = lab.save_all("npz", &[0.0, 0.25, 0.25, 0.5].map(model));
    lab.save("base.npz", &model(0.0));
    for rule in ["mean --bits 8 --range 1", "median", "bounded-mean"] {
        lab.run(&format!("simulate {rule} {files} --base base.npz -o out.npz"));
        assert_eq!(lab.load("out.npz"), model(0.25), "{rule}");
    }
    lab.save("other.npz", &vector(Float32, &[0.0]));
    lab.refuses(
        &format!("simulate mean {files} --base other.npz -o new.npz"),
        &["other.npz", "base", "\"w\""],
    );
}
