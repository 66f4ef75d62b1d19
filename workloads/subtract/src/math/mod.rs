//! Small tools that know nothing of images of the sky.

pub mod basis;
mod patch;
pub mod robust;
mod surface;

pub use patch::Patch;
pub use surface::{Sample, Surface};

/// A place in an image, in pixels from the centre of the first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

impl Point {
    pub fn of_pixel((row, column): (usize, usize)) -> Self {
        Self { x: column as f64, y: row as f64 }
    }

    /// The nearest row and column.
    pub fn pixel(self) -> (usize, usize) {
        (self.y.round() as usize, self.x.round() as usize)
    }

    pub fn length(self) -> f64 {
        (self.x * self.x + self.y * self.y).sqrt()
    }
}

impl std::ops::Add for Point {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { x: self.x + other.x, y: self.y + other.y }
    }
}

impl std::ops::Sub for Point {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { x: self.x - other.x, y: self.y - other.y }
    }
}
