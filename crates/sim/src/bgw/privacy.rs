//! What `t` members see of a step depends on nothing but their own shares and what it opens.
//!
//! A pass is made of these steps and of local work. Each is linear in the dealers' coins, so its view is
//! uniform on a span.

#[path = "../../tests/common/leakage.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
mod leakage;

use hushsum_math::{Code, Domain, F, Wiped};

use super::cheat::Way;
use super::net::{Net, Room};
use super::{steps, vss};
use crate::committee::Cheat;
use leakage::Span;

const MEMBERS: [usize; 9] = [0, 1, 2, 3, 4, 5, 6, 7, 8];
const TOLERATED: usize = 2;
const COALITIONS: [[usize; TOLERATED]; 3] = [[0, 1], [2, 6], [7, 8]];

fn code(slots: usize) -> Code {
    Code::new(&Domain::new(MEMBERS.len() + TOLERATED + 1), MEMBERS.len(), TOLERATED, slots)
}

/// Whether the coalition's view of a step is the same for both inputs.
fn hides<I>(
    coalition: &[usize],
    way: Way,
    [one, other]: [&I; 2],
    step: impl Fn(&mut Net, &Room, &I),
) -> bool {
    let ways = MEMBERS.map(|party| if coalition.contains(&party) { way } else { Way::Honest });
    let room = Room { members: &MEMBERS, code: code(1) };
    let view = |input, draw| {
        let mut net = Net::watched(&ways, coalition, draw);
        step(&mut net, &room, input);
        net.view
    };
    Span::of(hushsum_math::Large, |draw| view(one, draw)).contains(view(other, 0))
}

/// Products of shares that are zero at the coalition's seats: some of the secret zero, and some of another.
fn products(coalition: &[usize]) -> [Vec<Wiped<F>>; 2] {
    let code = code(TOLERATED + 1);
    let honest = MEMBERS.into_iter().filter(|seat| !coalition.contains(seat));
    let seats: Vec<usize> = coalition.iter().copied().chain(honest).take(code.dimension()).collect();
    let [one, other] = [TOLERATED, TOLERATED + 1].map(|nonzero| {
        let values: Vec<F> = (0..seats.len()).map(|at| F::new((at == nonzero).into())).collect();
        code.rebuild(&Vec::from_iter(seats.iter().copied().zip(values.chunks(1))))
    });
    let of_zero = one.iter().zip(&*other).map(|(&a, &b)| a * other[TOLERATED] - b * one[TOLERATED]).collect();
    [of_zero, one.to_vec()]
        .map(|basis| code.encode(&basis, 1, MEMBERS).iter().map(|&share| vec![share].into()).collect())
}

#[test]
fn a_sharing_hides_its_secret_from_false_accusers_too() {
    let deal =
        |net: &mut Net, room: &Room, secret: &F| assert!(vss::share(net, 4, &[*secret], room).is_some());
    for coalition in COALITIONS {
        for way in [Way::Honest, Way::Cheat(Cheat::FalseAccusations)] {
            assert!(hides(&coalition, way, [&F::ZERO, &F::ONE], deal), "{coalition:?}, {way:?}");
        }
    }
    assert!(!hides(&[0, 1, 2], Way::Honest, [&F::ZERO, &F::ONE], deal));
}

#[test]
fn a_bit_check_shows_only_whether_the_product_is_zero() {
    let reshare = |net: &mut Net, room: &Room, shares: &Vec<Wiped<F>>| {
        steps::reshare(net, &MEMBERS, &code(TOLERATED + 1), shares, room).unwrap()
    };
    let check = |net: &mut Net, room: &Room, shares: &Vec<Wiped<F>>| {
        let reduced = reshare(net, room, shares);
        steps::open(net, room, &reduced).unwrap();
    };
    let zeros = vec![Wiped::zeros(1); MEMBERS.len()];
    for coalition in COALITIONS {
        let [of_zero, of_more] = products(&coalition);
        assert!(hides(&coalition, Way::Honest, [&zeros, &of_more], |net, room, shares| drop(reshare(
            net, room, shares
        ))));
        assert!(hides(&coalition, Way::Honest, [&zeros, &of_zero], check));
        assert!(!hides(&coalition, Way::Honest, [&zeros, &of_more], check));
        // Opened as they are, products would show more than their secret.
        assert!(!hides(&coalition, Way::Honest, [&zeros, &of_zero], |net, room, shares| drop(steps::open(
            net, room, shares
        ))));
    }
}
