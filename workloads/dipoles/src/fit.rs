//! The result for one stamp, and the file that holds those of a chunk.

use std::array::from_fn;

use tallyho_sdk::{
    Error, File, Result,
    arrays::{self, NewArray, Value},
};

use crate::{
    input::{Candidate, Input},
    model::{self, Geometry, Matrix, PARAMETERS, Vector},
    solver::{Descent, Status},
    stamp::Stamp,
};

pub const FILE: &str = "fits.npz";
const SIGNIFICANT: f64 = 5.0;
const UNKNOWN: Matrix = [[f64::NAN; PARAMETERS]; PARAMETERS];

/// In the units of the input. What is not known is NaN.
pub struct Fit {
    pub id: String,
    pub status: Status,
    pub parameters: Vector,
    pub covariance: Matrix,
    pub chi_square: f64,
    pub null_chi_square: f64,
    pub degrees_of_freedom: i64,
    pub evaluations: u32,
    /// Of the weaker lobe, in sigmas.
    pub significance: f64,
}

/// One fit for each candidate, given a descent for each that could be fitted.
pub fn conclude(candidates: &[Candidate], descents: Vec<Descent>, input: &Input) -> Vec<Fit> {
    let mut descents = descents.into_iter();
    let fit = |Candidate { id, stamp }: &Candidate| match stamp
        .as_ref()
        .ok()
        .and_then(|stamp| Some(stamp).zip(descents.next()))
    {
        Some((stamp, descent)) => Fit::new(id.clone(), stamp, &descent, input),
        None => Fit::unfitted(id.clone()),
    };
    candidates.iter().map(fit).collect()
}

impl Fit {
    fn new(id: String, stamp: &Stamp, descent: &Descent, input: &Input) -> Self {
        let mut parameters = model::to_parameters(descent.point);
        parameters[0] *= stamp.data_unit;
        let chi_square = descent.sums.chi_square() * stamp.residual_unit * stamp.residual_unit;
        let degrees_of_freedom = stamp.included() as i64 - PARAMETERS as i64;

        let known = descent.status.converged() && degrees_of_freedom > 0;
        let inverse = descent.inverse_curvature(stamp.data.len()).filter(|_| known).unwrap_or(UNKNOWN);
        let noise = noise(input, chi_square, degrees_of_freedom);
        let difference = model::render(Geometry { planes: 1, ..input.geometry }, &parameters);
        let [_, sigma_x, sigma_y, ..] = parameters;
        let units = [stamp.data_unit, sigma_x, sigma_y, 1.0, 1.0, 1.0, 1.0, 1.0];
        let units = units.map(|unit| unit * noise / stamp.residual_unit);
        Self {
            id,
            status: descent.status,
            parameters,
            covariance: from_fn(|i| from_fn(|j| inverse[i][j] * units[i] * units[j])),
            chi_square,
            null_chi_square: stamp.null_chi_square(),
            degrees_of_freedom,
            evaluations: descent.evaluations,
            significance: stamp.weaker_side(&difference) / noise,
        }
    }

    fn unfitted(id: String) -> Self {
        Self {
            id,
            status: Status::InvalidInput,
            parameters: UNKNOWN[0],
            covariance: UNKNOWN,
            chi_square: f64::NAN,
            null_chi_square: f64::NAN,
            degrees_of_freedom: 0,
            evaluations: 0,
            significance: f64::NAN,
        }
    }

    pub fn standard_errors(&self) -> Vector {
        from_fn(|i| self.covariance[i][i].sqrt())
    }

    pub fn is_significant(&self) -> bool {
        self.significance >= SIGNIFICANT
    }
}

/// Of a weighted pixel. Without a variance, the scatter about the fit stands in for it.
pub fn noise(input: &Input, chi_square: f64, degrees_of_freedom: i64) -> f64 {
    if input.has_variance() { 1.0 } else { (chi_square / degrees_of_freedom as f64).sqrt() }
}

pub fn save(fits: &[Fit]) {
    fn column<T>(fits: &[Fit], field: impl Fn(&Fit) -> T) -> Vec<T> {
        fits.iter().map(field).collect()
    }
    let (count, covariances) = (fits.len(), column(fits, |fit| fit.covariance).into_flattened());
    let members = [
        NewArray::texts(&[count], column(fits, |fit| fit.id.clone())).named("candidate_id"),
        NewArray::texts(&[count], column(fits, |fit| fit.status.name().to_owned())).named("status"),
        NewArray::floats(&[count, PARAMETERS], column(fits, |fit| fit.parameters).into_flattened())
            .named("parameters"),
        NewArray::floats(&[count, PARAMETERS, PARAMETERS], covariances.into_flattened()).named("covariance"),
        NewArray::floats(&[count], column(fits, |fit| fit.chi_square)).named("chi_square"),
        NewArray::floats(&[count], column(fits, |fit| fit.null_chi_square)).named("null_chi_square"),
        NewArray::integers(&[count], column(fits, |fit| fit.degrees_of_freedom)).named("degrees_of_freedom"),
        NewArray::integers(&[count], column(fits, |fit| fit.evaluations.into())).named("evaluations"),
        NewArray::floats(&[count], column(fits, |fit| fit.significance)).named("significance"),
    ];
    arrays::write(FILE, members);
}

/// Reads back what [`save`] wrote, which must be `count` fits.
pub fn load(file: &File, count: usize) -> Result<Vec<Fit>> {
    let ids: Vec<String> = member(file, "candidate_id", &[count])?;
    let statuses: Vec<String> = member(file, "status", &[count])?;
    let parameters: Vec<f64> = member(file, "parameters", &[count, PARAMETERS])?;
    let covariances: Vec<f64> = member(file, "covariance", &[count, PARAMETERS, PARAMETERS])?;
    let chi_squares: Vec<f64> = member(file, "chi_square", &[count])?;
    let null_chi_squares: Vec<f64> = member(file, "null_chi_square", &[count])?;
    let degrees: Vec<i64> = member(file, "degrees_of_freedom", &[count])?;
    let evaluations: Vec<i64> = member(file, "evaluations", &[count])?;
    let significances: Vec<f64> = member(file, "significance", &[count])?;
    let fit = |(index, (id, status)): (usize, (String, String))| {
        Ok(Fit {
            id,
            status: Status::named(&status)
                .ok_or_else(|| Error::new(format!("{file}: {status:?} is no status")))?,
            parameters: parameters.as_chunks().0[index],
            covariance: covariances.as_chunks().0.as_chunks().0[index],
            chi_square: chi_squares[index],
            null_chi_square: null_chi_squares[index],
            degrees_of_freedom: degrees[index],
            evaluations: evaluations[index].try_into()?,
            significance: significances[index],
        })
    };
    ids.into_iter().zip(statuses).enumerate().map(fit).collect()
}

fn member<T: Value>(file: &File, name: &str, shape: &[usize]) -> Result<Vec<T>> {
    let array = file.part(name)?;
    if array.shape() != shape {
        return Err(Error::new(format!("{file}: {name} has the shape {:?}, not {shape:?}", array.shape())));
    }
    array.read()
}
