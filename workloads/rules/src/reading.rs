//! Reads rules as people write them, and takes the baseline that they name.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_saphyr::Spanned;
use tallyho_sdk::{RunOutcomes, Value};

use crate::{
    expression::Expression,
    rule::{Demand, Each, Whole},
    statistics::Sample,
};

pub const SIGMA: f64 = 6.0;
/// The least gap between two distributions that counts. A normal one that moves by a quarter of a σ makes this one.
pub const EFFECT: f64 = 0.1;
/// The host keeps 100 bytes of a code, and 100 findings of an item.
const CODE_LIMIT: usize = 90;
const MOST_RULES: usize = 80;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    each: Vec<Spanned<Short<Written>>>,
    unique: Vec<Spanned<String>>,
    outliers: Vec<Spanned<Short<Outliers>>>,
    like: Option<Like>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    rule: String,
    name: Option<String>,
    mostly: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Outliers {
    field: String,
    sigma: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Like {
    run: Spanned<String>,
    fields: Vec<Spanned<String>>,
    effect: Option<f64>,
}

pub fn line(text: &str) -> Result<Each, String> {
    Expression::parse(text)?;
    Ok(Each { code: code(text), rule: text.to_owned() })
}

pub fn file(text: &str) -> Result<(Vec<Each>, Vec<Whole>), String> {
    let options = serde_saphyr::options! { with_snippet: false, reject_unsupported_tags: true };
    let file: Option<File> = serde_saphyr::from_str_with_options(text, options).map_err(not_yaml)?;
    let File { each: written, unique, outliers, like } = file.unwrap_or_default();
    let (mut each, mut whole) = (Vec::new(), Vec::new());
    let mut add = |code, expression, demand| whole.push(Whole { code, expression, demand });
    for entry in written {
        let at = place(&entry);
        let Written { rule, name, mostly } =
            entry.value.or(|rule| Written { rule, name: None, mostly: None });
        Expression::parse(&rule).map_err(&at)?;
        let code = code(name.as_ref().unwrap_or(&rule));
        match mostly {
            None => each.push(Each { code, rule }),
            Some(share) => add(code, rule, Demand::Mostly(within("mostly", share, 1.0).map_err(at)?)),
        }
    }
    for field in unique {
        Expression::parse(&field.value).map_err(place(&field))?;
        add(code(&format!("unique {}", field.value)), field.value, Demand::Unique);
    }
    for entry in outliers {
        let at = place(&entry);
        let Outliers { field, sigma } = entry.value.or(|field| Outliers { field, sigma: None });
        Expression::parse(&field).map_err(&at)?;
        let sigma = within("sigma", sigma.unwrap_or(SIGMA), 1e6).map_err(at)?;
        add(code(&format!("outliers {field}")), field, Demand::Within(sigma));
    }
    whole.extend(like.map(baselines).transpose()?.into_iter().flatten());

    let mut codes =
        Vec::from_iter(each.iter().map(|rule| &rule.code).chain(whole.iter().map(|rule| &rule.code)));
    codes.sort();
    match codes.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("has two rules that are called {:?}; give one a name of its own", pair[0])),
        None if codes.is_empty() => {
            Err("has no rules; list them under each, unique, outliers or like".into())
        }
        None if codes.len() > MOST_RULES => Err(format!("has more than the limit of {MOST_RULES} rules")),
        None => Ok((each, whole)),
    }
}

fn baselines(Like { run, fields, effect }: Like) -> Result<Vec<Whole>, String> {
    let at = place(&run);
    let effect = within("effect", effect.unwrap_or(EFFECT), 1.0).map_err(&at)?;
    let parse =
        |field: &Spanned<String>| Ok((Expression::parse(&field.value).map_err(place(field))?, Vec::new()));
    let mut columns = fields.iter().map(parse).collect::<Result<Vec<_>, String>>()?;
    if columns.is_empty() {
        return Err(at("like has no fields".into()));
    }
    let outcomes = RunOutcomes::<Value>::open(&run.value).map_err(|error| at(error.to_string()))?;
    for outcome in outcomes.filter(|outcome| outcome.record().is_some()) {
        columns.iter_mut().for_each(|(expression, values)| values.extend(expression.number(&outcome)));
    }
    let rule = |(field, (_, values)): (Spanned<String>, (_, Vec<f64>))| {
        if values.is_empty() {
            return Err(place(&field)(format!("no item of {} has a number for {}", run.value, field.value)));
        }
        let demand = Demand::Like { run: run.value.clone(), baseline: Sample::of(values), effect };
        Ok(Whole { code: code(&format!("like {}", field.value)), expression: field.value, demand })
    };
    fields.into_iter().zip(columns).map(rule).collect()
}

fn code(name: &str) -> String {
    let name = Vec::from_iter(name.split_whitespace()).join(" ");
    name[..name.floor_char_boundary(CODE_LIMIT)].to_owned()
}

fn within(name: &str, value: f64, most: f64) -> Result<f64, String> {
    let is_fit = value > 0.0 && value <= most;
    is_fit
        .then_some(value)
        .ok_or_else(|| format!("{name} is {value}, and must be above 0 and at most {most}"))
}

fn place<T>(value: &Spanned<T>) -> impl Fn(String) -> String + use<T> {
    let line = value.referenced.line();
    move |cause| format!("line {line}: {cause}")
}

fn not_yaml(error: serde_saphyr::Error) -> String {
    let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    let line = error.location().map_or(1, |at| at.line());
    let hint = "each, unique and outliers are lists of rules; quote one that starts with ! or \", or has `: ` or ` #`, \
                or within [] has a comma or a bracket";
    format!("line {line}: {cause}\n  hint: {hint}")
}

/// An expression alone, or a mapping that has one.
enum Short<T> {
    Text(String),
    Long(T),
}

impl<T> Short<T> {
    fn or(self, lengthen: impl FnOnce(String) -> T) -> T {
        match self {
            Self::Text(text) => lengthen(text),
            Self::Long(long) => long,
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either(PhantomData))
    }
}

struct Either<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
    type Value = Short<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an expression, or a mapping with one")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Short<T>, E> {
        Ok(Short::Text(text.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Short<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(Short::Long)
    }
}
