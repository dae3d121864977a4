//! The multiplications that compare a shared count with a rank, so that only the answer need be opened.
//!
//! Any function of a count is a polynomial, of a degree up to the number of voters. By the method of Paterson and
//! Stockmeyer, it takes about twice the root of that degree in multiplications: first the *baby* powers 2 to `u`,
//! then the *giant* powers `2u` to `vu`, and then one inner product.
//!
//! Counts are moved to lie evenly around zero, and answers are 1/2 or -1/2. A median's polynomial then has only odd
//! powers. It is the count times a polynomial of half the degree in the count's square, which saves a quarter.

use std::sync::OnceLock;

use hushsum_math::{Elements, Field, Wiped, polynomial};

use super::rule::Search;

/// The number of a shared vector in a circuit.
pub type Wire = usize;

/// The input wires. All but the first are for a stand-in; see [`LastVotes`](super::sharing::LastVotes).
pub mod input {
    use super::Wire;

    /// The count of the votes.
    pub const COUNT: Wire = 0;
    /// The count of the dealers' random bits.
    pub const COINS: Wire = 1;
    /// The leavers' votes on the lower end of the last step's interval, on its upper end, and on its pivot. The
    /// first two may have twice the degree.
    pub const LEAVERS: [Wire; 3] = [2, 3, 4];
    /// The last step's verdict, which is public: 1/2 for the upper half, and -1/2 for the lower.
    pub const IS_UPPER: Wire = 5;
}

/// A function of a count.
#[derive(Debug, Clone, Copy)]
enum Function {
    /// Whether it falls short of the rank, so that the outcome lies above the pivot.
    IsShort,
    IsOdd,
}

/// Something that a member can compute from its own shares, with at most twice their degree.
#[derive(Debug)]
enum Term {
    Wire(Wire),
    Product(Wire, Wire),
    /// `yes` where `by` is 1/2, and `no` where it is -1/2.
    Select {
        by: Wire,
        yes: Wire,
        no: Wire,
    },
    Polynomial {
        of: Function,
        babies: Vec<Wire>,
        giants: Vec<Wire>,
    },
}

/// A sum of terms. The members bring its degree down together, which is what a multiplication costs.
#[derive(Debug)]
pub struct Gate {
    /// The wire that gets the sum.
    pub output: Wire,
    terms: Vec<Term>,
}

/// Gates in layers, each of which needs only those before it. The last layer is the one gate whose sum is opened.
#[derive(Debug)]
pub struct Circuit {
    /// The gates.
    pub layers: Vec<Vec<Gate>>,
    /// With a stand-in, the wires that are the next step's [`input::LEAVERS`].
    pub leavers: Option<[Wire; 3]>,
    /// For each wire, the layers that it waits for.
    depths: Vec<usize>,
    /// The highest count, and the least that picks the lower half.
    top: usize,
    rank: usize,
    uses_square: bool,
}

impl Circuit {
    /// The circuit for one step of a search, with or without a stand-in for leavers.
    pub fn new(search: &Search, has_stand_in: bool) -> Self {
        let (top, rank) = (search.most_votes(), search.votes_needed(0) as usize);
        let multiplications = |degree| powers_needed(degree).iter().sum::<usize>();
        let uses_square = top + 1 == 2 * rank && multiplications(top / 2) + 2 < multiplications(top);
        let depths = vec![0; input::IS_UPPER + 1];
        let mut circuit = Self { layers: Vec::new(), leavers: None, depths, top, rank, uses_square };

        let mut count = input::COUNT;
        if has_stand_in {
            let leavers @ [.., vote] = circuit.stand_in();
            (circuit.leavers, count) =
                (Some(leavers), circuit.gate(vec![Term::Wire(count), Term::Wire(vote)]));
        }
        circuit.apply(Function::IsShort, count);
        assert!(circuit.layers.len() > 1, "privacy rests on a first layer that is masked");
        circuit
    }

    /// The number of gates.
    pub fn gates(&self) -> usize {
        self.layers.iter().map(Vec::len).sum()
    }

    /// The number of wires.
    pub fn wires(&self) -> usize {
        self.depths.len()
    }

    /// What must be added to a count, so that all counts lie evenly around zero.
    pub fn centring<K: Field>(&self, field: K) -> K::Element {
        field.neg(half(field, self.top))
    }

    /// Adds a member's shares of a gate's terms to `sum`.
    pub fn evaluate<K: Field>(
        &self,
        field: K,
        polynomials: &Polynomials,
        gate: &Gate,
        wires: &[Elements],
        sum: &mut [K::Element],
    ) {
        for term in &gate.terms {
            match term {
                Term::Wire(wire) => field.add_to(sum, wires[*wire].view()),
                Term::Product(a, b) => field.add_products(sum, wires[*a].view(), wires[*b].view()),
                Term::Select { by, yes, no } => {
                    let mut difference = Wiped::from(wires[*yes].view().to_vec());
                    field.add_scaled(&mut difference, wires[*no].view(), field.neg(field.element(1)));
                    field.add_to(sum, wires[*no].view());
                    field.add_scaled(sum, &difference, half(field, 1));
                    field.add_products(sum, &difference, wires[*by].view());
                }
                Term::Polynomial { of, babies, giants } => {
                    let coefficients =
                        polynomials.0[*of as usize].get_or_init(|| self.coefficients(field, *of));
                    let (&constant, matrix) =
                        coefficients.view().split_first().expect("there are coefficients");
                    let babies = Vec::from_iter(babies.iter().map(|&baby| wires[baby].view()));
                    let mut parts = Wiped::zeros((1 + giants.len()) * sum.len());
                    field.combine(matrix, &babies, parts.chunks_mut(sum.len()).collect());
                    field.add_constant(sum, constant);
                    field.add_to(sum, &parts);
                    for (part, &giant) in parts.chunks(sum.len()).skip(1).zip(giants) {
                        field.add_products(sum, part, wires[giant].view());
                    }
                }
            }
        }
    }

    fn gate(&mut self, terms: Vec<Term>) -> Wire {
        let operands = terms.iter().flat_map(|term| match term {
            Term::Wire(wire) => vec![*wire],
            Term::Product(a, b) => vec![*a, *b],
            Term::Select { by, yes, no } => vec![*by, *yes, *no],
            Term::Polynomial { babies, giants, .. } => [&babies[..], giants].concat(),
        });
        let (layer, output) = (operands.map(|wire| self.depths[wire]).max().unwrap_or(0), self.wires());
        self.layers.resize_with(self.layers.len().max(layer + 1), Vec::new);
        self.layers[layer].push(Gate { output, terms });
        self.depths.push(layer + 1);
        output
    }

    /// The leavers' votes on the ends of this step's interval, and on its pivot. The last pivot has become one of the
    /// ends. A secret coin then picks the vote on either end, as a random value between them would.
    fn stand_in(&mut self) -> [Wire; 3] {
        let [low, high, vote] = input::LEAVERS;
        let [low, high] = [low, high].map(|end| self.gate(vec![Term::Wire(end)]));
        let coin = self.apply(Function::IsOdd, input::COINS);
        let mut select = |by, yes, no| self.gate(vec![Term::Select { by, yes, no }]);
        let (low, high) = (select(input::IS_UPPER, vote, low), select(input::IS_UPPER, high, vote));
        [low, high, select(coin, high, low)]
    }

    /// The powers 1 to `highest`, in as few layers as can be.
    fn powers(&mut self, of: Wire, highest: usize) -> Vec<Wire> {
        let mut powers = vec![of];
        for exponent in 2..=highest {
            let product = Term::Product(powers[exponent / 2 - 1], powers[exponent.div_ceil(2) - 1]);
            powers.push(self.gate(vec![product]));
        }
        powers
    }

    fn apply(&mut self, function: Function, count: Wire) -> Wire {
        let variable = if self.uses_square { self.gate(vec![Term::Product(count, count)]) } else { count };
        let [u, v] = powers_needed(self.degree());
        let babies = self.powers(variable, u);
        let giants = self.powers(babies[u - 1], v);
        let value = self.gate(vec![Term::Polynomial { of: function, babies, giants }]);
        if self.uses_square { self.gate(vec![Term::Product(count, value)]) } else { value }
    }

    fn degree(&self) -> usize {
        if self.uses_square { self.top / 2 } else { self.top }
    }

    /// The constant term, and then a row of the babies' coefficients for 1 and for each giant.
    fn coefficients<K: Field>(&self, field: K, function: Function) -> Elements {
        let (yes, no) = (half(field, 1), field.neg(half(field, 1)));
        let value = |count: usize| match function {
            Function::IsShort if count < self.rank => yes,
            Function::IsOdd if count % 2 == 1 => yes,
            _ => no,
        };
        let mut all =
            polynomial::through(field, self.centring(field), &Vec::from_iter((0..=self.top).map(value)));
        if self.uses_square {
            all = all.into_iter().skip(1).step_by(2).collect();
        }
        let [u, v] = powers_needed(self.degree());
        all.resize(1 + u * (v + 1), field.element(0));
        Wiped::from(all).into()
    }
}

/// Half of a number.
pub fn half<K: Field>(field: K, number: usize) -> K::Element {
    field.mul(field.element(number as u32), field.element(field.order().div_ceil(2)))
}

/// The numbers of baby and giant powers that reach a degree in the fewest multiplications, and then the fewest layers.
fn powers_needed(degree: usize) -> [usize; 2] {
    let choices = (1..=2 * degree.isqrt() + 1).map(|u| [u, (degree.div_ceil(u) - 1).max(1)]);
    choices
        .min_by_key(|&[u, v]| (u + v, u.next_power_of_two() * v.next_power_of_two()))
        .expect("there is a choice")
}

/// The coefficients for the circuits of one search in one field. Only the root needs them, and with a million
/// voters they take seconds, so they are computed on first use.
#[derive(Debug, Default)]
pub struct Polynomials([OnceLock<Elements>; 2]);

#[cfg(test)]
mod tests {
    use hushsum_math::{Large, Small};

    use super::*;
    use crate::Options;

    /// Twice the output for each count, computed in the clear.
    fn outputs<K: Field>(
        field: K,
        circuit: &Circuit,
        coins: usize,
        leavers: [u32; 3],
        is_upper: bool,
    ) -> Vec<i64> {
        let (len, polynomials) = (circuit.top + 1 - leavers[1] as usize, Polynomials::default());
        let (mut wires, all) =
            (vec![Elements::default(); circuit.wires()], |value| Wiped::from(vec![value; len]).into());
        let centred = |number: usize| field.add(field.element(number as u32), circuit.centring(field));
        wires[input::COUNT] = Wiped::from(Vec::from_iter((0..len).map(centred))).into();
        wires[input::COINS] = all(centred(coins));
        wires[input::IS_UPPER] = all(field.sub(field.element(is_upper.into()), half(field, 1)));
        input::LEAVERS
            .into_iter()
            .zip(leavers)
            .for_each(|(wire, votes)| wires[wire] = all(field.element(votes)));
        for gate in circuit.layers.iter().flatten() {
            let mut sum = Wiped::zeros(len);
            circuit.evaluate(field, &polynomials, gate, &wires, &mut sum);
            wires[gate.output] = sum.into();
        }
        let doubled =
            |&output| i64::from(field.number(field.add(field.add(output, output), field.element(1)))) - 1;
        wires.last().unwrap().view().iter().map(doubled).collect()
    }

    fn compares<K: Field>(field: K, search: &Search) {
        for (has_stand_in, coins, leavers, is_upper, votes) in [
            (false, 0, [0, 0, 0], false, 0),
            (true, 3, [0, 1, 1], false, 1),
            (true, 2, [0, 1, 1], false, 0),
            (true, 2, [0, 1, 1], true, 1),
            (true, 1, [0, 2, 1], true, 2),
            (true, 1, [0, 2, 0], false, 0),
        ] {
            let circuit = Circuit::new(search, has_stand_in);
            let expected = |count| if count + votes < circuit.rank { 1 } else { -1 };
            let found = outputs(field, &circuit, coins, leavers, is_upper);
            assert_eq!(found, Vec::from_iter((0..found.len()).map(expected)), "{search:?}");
            assert_eq!(circuit.layers.last().unwrap().len(), 1);
        }
    }

    #[test]
    fn every_count_gets_its_verdict_in_both_fields() {
        for parties in (4..30).chain([100, 249, 700]) {
            let quantile = Search::quantile(parties, 1, &Options { q: Some(0.3), ..Options::default() });
            for search in [Search::median(parties), quantile.unwrap()] {
                compares(Large, &search);
                Small::with_points(parties + 2).into_iter().for_each(|field| compares(field, &search));
            }
        }
    }

    #[test]
    fn a_median_takes_few_multiplications() {
        for (parties, multiplications, layers) in [(5, 2, 3), (10, 4, 4), (16, 5, 5), (100, 14, 9)] {
            let circuit = Circuit::new(&Search::median(parties), false);
            assert_eq!((circuit.gates() - 1, circuit.layers.len()), (multiplications, layers));
        }
    }
}
