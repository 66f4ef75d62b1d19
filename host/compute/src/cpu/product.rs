//! The matrix product, by the crate `gemm`.

use std::ops::Range;

use crate::{BufferId, Compute, Element, Error, Layout, Result, Scalar, buffer::Buffer, gone};

/// Some rows of a buffer, as they are or transposed.
#[derive(Clone, Debug)]
pub struct Factor {
    pub buffer: BufferId,
    pub rows: Range<usize>,
    pub is_transposed: bool,
}

/// A factor that is known to lie inside its buffer.
struct Strided {
    buffer: BufferId,
    layout: Layout,
    /// The index of its first value, and the steps to the next row and to the next column.
    first: usize,
    steps: [isize; 2],
}

impl Compute {
    /// A new buffer with `left` times `right`, which hold float32 or float64.
    pub fn multiply(&mut self, left: &Factor, right: &Factor) -> Result<BufferId> {
        let (left, right) = (self.strided(left)?, self.strided(right)?);
        let (a, b) = (left.layout, right.layout);
        if a.columns != b.rows || a.element != b.element || !matches!(a.element, Element::F32 | Element::F64)
        {
            return Err(Error::Misuse(format!(
                "{a} cannot be multiplied by {b}: the inner sides must match, and both be f32 or both f64"
            )));
        }
        let id = self.create(Layout { columns: b.columns, ..a })?;
        self.on_host(id)?;
        let mut product = self.buffers.remove(&id).ok_or_else(gone)?;
        let done = match a.element {
            Element::F32 => self.multiply_into(&mut product, &left, &right, 1_f32),
            _ => self.multiply_into(&mut product, &left, &right, 1_f64),
        };
        self.buffers.insert(id, product);
        done.map(|()| id)
    }

    fn strided(&mut self, Factor { buffer, rows, is_transposed }: &Factor) -> Result<Strided> {
        let whole = self.on_host(*buffer)?.layout;
        if rows.is_empty() || rows.end > whole.rows {
            return Err(Error::Misuse(format!("the rows {rows:?} are not inside a buffer of {whole}")));
        }
        let (mut sides, mut steps) = ([rows.len(), whole.columns], [whole.columns as isize, 1]);
        if *is_transposed {
            sides.reverse();
            steps.reverse();
        }
        let layout = Layout { rows: sides[0], columns: sides[1], ..whole };
        Ok(Strided { buffer: *buffer, layout, first: rows.start * whole.columns, steps })
    }

    #[allow(unsafe_code)]
    fn multiply_into<T: Scalar>(
        &self,
        product: &mut Buffer,
        left: &Strided,
        right: &Strided,
        one: T,
    ) -> Result<()> {
        let start = |factor: &Strided| -> Result<*const T> {
            Ok(self.buffers.get(&factor.buffer).ok_or_else(gone)?.values::<T>()?[factor.first..].as_ptr())
        };
        let Layout { rows, columns, .. } = product.layout;
        let ([left_down, left_across], [right_down, right_across]) = (left.steps, right.steps);
        // SAFETY: both factors lie inside their buffers, and their inner sides are equal. The product is a third
        // buffer with the outer sides. `T` is `f32` or `f64`.
        #[rustfmt::skip]
        unsafe {
            gemm::gemm(
                rows, columns, left.layout.columns,
                product.values_mut::<T>()?.as_mut_ptr(), 1, columns as isize, false,
                start(left)?, left_across, left_down,
                start(right)?, right_across, right_down,
                T::zeroed(), one, false, false, false, gemm::Parallelism::None,
            );
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Small whole numbers, so that any order of adding gives the same.
    fn factor(
        compute: &mut Compute,
        element: Element,
        [rows, columns]: [usize; 2],
        is_transposed: bool,
    ) -> (Factor, impl Fn(usize, usize) -> f64 + use<>) {
        let (height, width) = if is_transposed { (columns, rows) } else { (rows, columns) };
        let stored = move |index: usize| (index * 7 % 11) as f64 - 5.0;
        let buffer = compute.create(Layout { element, rows: height + 3, columns: width }).unwrap();
        for index in 0..(height + 3) * width {
            match element {
                Element::F32 => compute.values_mut(buffer).unwrap()[index] = stored(index) as f32,
                _ => compute.values_mut(buffer).unwrap()[index] = stored(index),
            }
        }
        let at = move |y: usize, x: usize| {
            stored(if is_transposed { (x + 2) * width + y } else { (y + 2) * width + x })
        };
        (Factor { buffer, rows: 2..height + 2, is_transposed }, at)
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(100))]
        #[test]
        fn a_product_is_the_sum_over_the_inner_side(
            sides in [1..70_usize, 1..70, 1..70], flips: [bool; 2], is_single: bool,
        ) {
            let (mut compute, [rows, inner, columns]) = (Compute::new(None, 1 << 30), sides);
            let element = if is_single { Element::F32 } else { Element::F64 };
            let (left, a) = factor(&mut compute, element, [rows, inner], flips[0]);
            let (right, b) = factor(&mut compute, element, [inner, columns], flips[1]);
            let product = compute.multiply(&left, &right).unwrap();
            let every = |count: usize| crate::Series { first: 0, step: 1, count: count as u32 };
            let sum = |at: usize| (0..inner).map(|k| a(at / columns, k) * b(k, at % columns)).sum::<f64>();
            let found = compute.read_grid(product, every(rows), every(columns)).unwrap();
            prop_assert_eq!(found, Vec::from_iter((0..rows * columns).map(sum)));
        }
    }

    #[test]
    fn factors_that_do_not_fit_are_refused() {
        let mut compute = Compute::new(None, 1 << 30);
        let (single, _) = factor(&mut compute, Element::F32, [2, 3], false);
        let (double, _) = factor(&mut compute, Element::F64, [3, 2], false);
        let beyond = Factor { rows: 4..6, ..single.clone() };
        for (right, cause) in
            [(&single, "2×3 f32 cannot be"), (&double, "by 3×2 f64"), (&beyond, "rows 4..6")]
        {
            let error = compute.multiply(&single, right).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
