//! A softmax classifier, and what a party does with it.

use hushsum::{Tensor, Update};

use super::digits::{CLASSES, Digit, PIXELS};

const LEARNING_RATE: f32 = 0.2;

/// The weights of one class: one for each pixel, and a bias.
type Row = [f32; PIXELS + 1];

#[derive(Clone)]
pub struct Model([Row; CLASSES]);

impl Model {
    pub const BLANK: Self = Self([[0.0; _]; _]);

    /// One pass of stochastic gradient descent over a party's own digits.
    pub fn trained_on(&self, digits: &[Digit]) -> Self {
        let mut model = self.clone();
        for digit in digits {
            let scores = model.scores(digit);
            let top = scores.into_iter().fold(f32::MIN, f32::max);
            let odds = scores.map(|score| (score - top).exp());
            let total: f32 = odds.iter().sum();
            for (class, row) in model.0.iter_mut().enumerate() {
                let step = LEARNING_RATE * (f32::from(class == digit.label) - odds[class] / total);
                row.iter_mut().zip(features(digit)).for_each(|(weight, feature)| *weight += step * feature);
            }
        }
        model
    }

    /// This model, with its change from `start` multiplied by `factor`.
    pub fn scaled_from(mut self, start: &Self, factor: f32) -> Self {
        for (weight, start) in self.0.as_flattened_mut().iter_mut().zip(start.0.as_flattened()) {
            *weight = start + factor * (*weight - start);
        }
        self
    }

    pub fn read(&self, digit: &Digit) -> usize {
        let scores = self.scores(digit);
        (0..CLASSES).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).expect("there are classes")
    }

    /// The share of the digits that it reads right.
    pub fn accuracy(&self, digits: &[Digit]) -> f64 {
        digits.iter().filter(|digit| self.read(digit) == digit.label).count() as f64 / digits.len() as f64
    }

    fn scores(&self, digit: &Digit) -> [f32; CLASSES] {
        self.0.map(|row| row.iter().zip(features(digit)).map(|(weight, feature)| weight * feature).sum())
    }

    pub fn to_update(&self) -> Update {
        Tensor::from(self.0.as_flattened().to_vec()).into()
    }

    pub fn from_update(update: &Update) -> Self {
        let weights = update.tensors()[0].to_vec().expect("a result has its inputs' dtype");
        let mut model = Self::BLANK;
        model.0.as_flattened_mut().copy_from_slice(&weights);
        model
    }
}

fn features(digit: &Digit) -> impl Iterator<Item = f32> {
    digit.pixels.into_iter().chain([1.0])
}
