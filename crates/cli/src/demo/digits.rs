//! The UCI handwritten digits, by E. Alpaydin and C. Kaynak (CC BY 4.0).

use bytes::Bytes;
use hushsum::Update;
use hushsum_files::read_npz;

pub const SIDE: usize = 8;
pub const PIXELS: usize = SIDE * SIDE;
pub const CLASSES: usize = 10;

#[derive(Clone)]
pub struct Digit {
    /// Row by row, from 0 for paper to 1 for ink.
    pub pixels: [f32; PIXELS],
    pub label: usize,
}

/// The digits to train on, and every fifth one, held out.
pub fn load() -> (Vec<Digit>, Vec<Digit>) {
    let tensors = read_npz(Bytes::from_static(include_bytes!("digits.npz"))).expect("the data is valid");
    let data = Update::new(tensors).expect("the data has tensors");
    let bytes = |name| data.get(name).expect("the data has this tensor").bytes();
    let (mut training, mut held_out) = (Vec::new(), Vec::new());
    for (index, (image, &label)) in bytes("pixels").as_chunks().0.iter().zip(bytes("labels")).enumerate() {
        let digit = Digit { pixels: image.map(|ink| f32::from(ink) / 16.0), label: label.into() };
        if index % 5 == 4 { &mut held_out } else { &mut training }.push(digit);
    }
    (training, held_out)
}

impl Digit {
    /// Lines of text that draw the digit, two rows of pixels to a line.
    pub const LINES: usize = SIDE / 2;

    pub fn line(&self, line: usize) -> String {
        let ink = |row: usize, column: usize| usize::from(self.pixels[row * SIDE + column] >= 0.5);
        (0..SIDE)
            .map(|column| [[' ', '▄'], ['▀', '█']][ink(2 * line, column)][ink(2 * line + 1, column)])
            .collect()
    }
}
