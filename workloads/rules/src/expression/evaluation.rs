//! Evaluates an expression on one outcome, and keeps what it read. To read what is missing or null is an error.

use std::borrow::Cow;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, Expr, LiteralValue, operators as op},
};
use tallyho_sdk::{Outcome, Value};

use super::{
    functions,
    number::Number,
    outputs::{self, Outputs},
};

/// How many values a finding shows.
const SHOWN: usize = 8;

type Found<'a> = Cow<'a, Value>;

pub struct Evaluation<'a> {
    outcome: &'a Outcome<Value>,
    outputs: Outputs<'a>,
    locals: Vec<(&'a str, Value)>,
    /// The latest value of each path.
    read: Vec<(&'a IdedExpr, Found<'a>)>,
}

impl<'a> Evaluation<'a> {
    pub fn new(outcome: &'a Outcome<Value>) -> Self {
        Self { outcome, outputs: Outputs::new(outcome), locals: Vec::new(), read: Vec::new() }
    }

    pub fn read(&self) -> String {
        let mut shown = Vec::new();
        for (path, value) in &self.read {
            let said = format!("{} = {}", spell(path), functions::show(value));
            if !shown.contains(&said) && shown.len() < SHOWN {
                shown.push(said);
            }
        }
        shown.join(", ")
    }

    pub fn value(&mut self, tree: &'a IdedExpr) -> Result<Found<'a>, String> {
        let value = match self.find(tree)? {
            None => return Err(format!("{} is missing", spell(tree))),
            Some(value) if value.is_null() => return Err(format!("{} is null or not finite", spell(tree))),
            Some(value) => value,
        };
        // The macros' own variables start with @.
        if root(tree).is_some_and(|root| !root.starts_with('@')) {
            self.read.retain(|(path, _)| path.id != tree.id);
            self.read.push((tree, value.clone()));
        }
        Ok(value)
    }

    fn truth(&mut self, tree: &'a IdedExpr) -> Result<bool, String> {
        let value = self.value(tree)?;
        value.as_bool().ok_or_else(|| format!("{} is not true or false", functions::show(&value)))
    }

    fn find(&mut self, tree: &'a IdedExpr) -> Result<Option<Found<'a>>, String> {
        let value = match &tree.expr {
            Expr::Ident(name) => return Ok(self.variable(name)),
            Expr::Select(select) => {
                let found = match outputs::named(&select.operand) {
                    Some(name) => {
                        let name = self.value(name)?;
                        self.outputs.fact(functions::text(&name)?, &select.field)?.map(Cow::Owned)
                    }
                    None => self.find(&select.operand)?.and_then(|whole| part(whole, select.field.as_str())),
                };
                if !select.test {
                    return Ok(found);
                }
                found.is_some_and(|value| !value.is_null()).into()
            }
            Expr::Call(CallExpr { func_name, args, .. }) if func_name == op::INDEX => {
                let (whole, key) = (self.find(&args[0])?, self.value(&args[1])?);
                return Ok(whole.and_then(|whole| match &*key {
                    Value::String(name) => part(whole, name.as_str()),
                    place => part(whole, usize::try_from(place.as_u64()?).ok()?),
                }));
            }
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.fold(comprehension)?,
            Expr::List(list) => list
                .elements
                .iter()
                .map(|element| self.value(element).map(Cow::into_owned))
                .collect::<Result<_, _>>()?,
            Expr::Literal(LiteralValue::Boolean(truth)) => (**truth).into(),
            Expr::Literal(LiteralValue::Int(number)) => (**number).into(),
            Expr::Literal(LiteralValue::UInt(number)) => (**number).into(),
            Expr::Literal(LiteralValue::Double(number)) => (**number).into(),
            Expr::Literal(LiteralValue::String(text)) => text.inner().into(),
            _ => return Err("it cannot be evaluated".into()),
        };
        Ok(Some(Cow::Owned(value)))
    }

    fn variable(&self, name: &str) -> Option<Found<'a>> {
        match (self.locals.iter().rfind(|(local, _)| *local == name), name) {
            (Some((_, value)), _) => Some(Cow::Owned(value.clone())),
            (None, "record") => self.outcome.record().map(Cow::Borrowed),
            (None, "options") => self.outcome.options().ok().map(Cow::Owned),
            (None, "outputs") => Some(Cow::Owned(self.outputs.all())),
            (None, name) => self.outcome.json().get(name).map(Cow::Borrowed),
        }
    }

    fn call(&mut self, CallExpr { func_name, target, args }: &'a CallExpr) -> Result<Value, String> {
        Ok(match (func_name.as_str(), &args[..]) {
            (op::LOGICAL_AND, [a, b]) => (self.truth(a)? && self.truth(b)?).into(),
            (op::LOGICAL_OR, [a, b]) => (self.truth(a)? || self.truth(b)?).into(),
            (op::LOGICAL_NOT, [a]) => (!self.truth(a)?).into(),
            (op::NOT_STRICTLY_FALSE, [a]) => self.truth(a)?.into(),
            (op::CONDITIONAL, [condition, a, b]) => {
                let chosen = if self.truth(condition)? { a } else { b };
                self.value(chosen)?.into_owned()
            }
            (name, _) => {
                let trees = Vec::from_iter(target.as_deref().into_iter().chain(args));
                let mut values = trees.iter().map(|tree| self.value(tree)).collect::<Result<Vec<_>, _>>()?;
                // The cells of a table are text, and stand for numbers where they meet one.
                if !name.starts_with(char::is_alphabetic) && values.iter().any(|value| value.is_number()) {
                    for (_, cell) in
                        trees.iter().zip(&mut values).filter(|(tree, _)| root(tree) == Some("item"))
                    {
                        if let Some(Ok(number)) = cell.as_str().map(Number::parse) {
                            *cell = Cow::Owned(number.into_value()?);
                        }
                    }
                }
                functions::apply(name, &Vec::from_iter(values.iter().map(|value| &**value)))?
            }
        })
    }

    /// What `all`, `exists`, `filter` and `map` expand to.
    fn fold(&mut self, it: &'a ComprehensionExpr) -> Result<Value, String> {
        let elements = match self.value(&it.iter_range)?.into_owned() {
            Value::Array(elements) => elements,
            Value::Object(fields) => fields.into_iter().map(|(name, _)| name.into()).collect(),
            other => return Err(format!("{} is not a list", functions::show(&other))),
        };
        let (at, first) = (self.locals.len(), self.value(&it.accu_init)?.into_owned());
        self.locals.extend([(it.accu_var.as_str(), first), (it.iter_var.as_str(), Value::Null)]);
        for element in elements {
            self.locals[at + 1].1 = element;
            if !self.truth(&it.loop_cond)? {
                break;
            }
            self.locals[at].1 = self.value(&it.loop_step)?.into_owned();
        }
        let result = self.value(&it.result)?.into_owned();
        self.locals.truncate(at);
        Ok(result)
    }
}

fn part<'a>(whole: Found<'a>, key: impl serde_json::value::Index) -> Option<Found<'a>> {
    match whole {
        Cow::Borrowed(whole) => whole.get(key).map(Cow::Borrowed),
        Cow::Owned(mut whole) => whole.get_mut(key).map(|part| Cow::Owned(part.take())),
    }
}

/// The variable at the start of a path, such as `record` of `record.fit[0]`.
fn root(tree: &IdedExpr) -> Option<&str> {
    match &tree.expr {
        Expr::Ident(name) => Some(name),
        Expr::Select(select) if !select.test => root(&select.operand),
        Expr::Call(call) if call.func_name == op::INDEX => root(&call.args[0]),
        _ => None,
    }
}

fn spell(path: &IdedExpr) -> String {
    match &path.expr {
        Expr::Ident(name) => name.clone(),
        Expr::Select(select) => format!("{}.{}", spell(&select.operand), select.field),
        Expr::Call(call) if call.func_name == op::INDEX => {
            format!("{}[{}]", spell(&call.args[0]), spell(&call.args[1]))
        }
        Expr::Literal(LiteralValue::String(text)) => format!("{:?}", text.inner()),
        Expr::Literal(LiteralValue::Int(number)) => number.inner().to_string(),
        _ => "…".into(),
    }
}
