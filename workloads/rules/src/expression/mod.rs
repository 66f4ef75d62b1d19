//! Expressions in CEL.
//!
//! The `cel` crate parses them. They are evaluated here, as its own interpreter will not mix whole and real numbers,
//! lets null satisfy `!=`, and cannot say what it read.

mod evaluation;
mod functions;
mod number;
mod outputs;
#[cfg(test)]
mod tests;
mod vetting;

use cel::{IdedExpr, common::ast::Expr, parser::PrattParser};
use evaluation::Evaluation;
use tallyho_sdk::{Outcome, Value};

pub struct Expression {
    text: String,
    tree: IdedExpr,
}

impl Expression {
    /// Refuses all that can be told to be wrong without an outcome.
    pub fn parse(text: &str) -> Result<Self, String> {
        let tree = PrattParser::new().max_recursion_depth(32).parse(text).map_err(|errors| {
            let first = errors.errors.first().map(|error| (error.pos.1, error.msg.as_str()));
            let (column, cause) = first.unwrap_or((1, "it is not an expression"));
            format!("at column {column} of `{text}`: {cause}\n  hint: write &&, || and ! for and, or and not, and == to compare")
        })?;
        vetting::vet(&tree, &mut Vec::new()).map_err(|cause| format!("in `{text}`: {cause}"))?;
        Ok(Self { text: text.to_owned(), tree })
    }

    /// One that has been parsed before.
    pub fn stored(text: &str) -> Self {
        Self { text: text.to_owned(), tree: PrattParser::new().parse(text).expect("a stored rule parses") }
    }

    /// An error tells why not, with the values that were read.
    pub fn holds(&self, outcome: &Outcome<Value>) -> Result<(), String> {
        self.evaluate(outcome, |value| match value {
            Value::Bool(true) => Ok(()),
            Value::Bool(false) => Err(String::new()),
            other => Err(format!("it gives {}, not true or false", functions::show(other))),
        })
    }

    pub fn number(&self, outcome: &Outcome<Value>) -> Result<f64, String> {
        self.evaluate(outcome, |value| {
            let number = value.as_f64().or(value.as_bool().map(f64::from));
            number.ok_or_else(|| format!("it gives {}, not a number", functions::show(value)))
        })
    }

    /// A text that is the same for equal values. Outputs are equal if their contents are, whatever they are called.
    pub fn identity(&self, outcome: &Outcome<Value>) -> Result<String, String> {
        if matches!(&self.tree.expr, Expr::Ident(name) if name == "outputs") {
            return outputs::contents(outcome).ok_or_else(|| "outputs: the item has none".into());
        }
        self.evaluate(outcome, |value| Ok(functions::canonical(value).to_string()))
    }

    fn evaluate<T>(
        &self,
        outcome: &Outcome<Value>,
        take: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut evaluation = Evaluation::new(outcome);
        evaluation.value(&self.tree).and_then(|value| take(&value)).map_err(|cause| {
            let verdict = match cause.strip_prefix(&self.text) {
                _ if cause.is_empty() => " is false".into(),
                Some(predicate) => predicate.to_owned(),
                None => format!(": {cause}"),
            };
            let read = Some(evaluation.read()).filter(|read| !read.is_empty());
            format!("{}{verdict}{}", self.text, read.map(|read| format!(", with {read}")).unwrap_or_default())
        })
    }
}

/// To four digits.
pub fn brief(number: f64) -> f64 {
    format!("{number:.3e}").parse().unwrap_or(number)
}
