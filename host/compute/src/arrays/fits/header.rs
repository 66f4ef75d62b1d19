//! FITS headers: 80-character cards in 2,880-byte blocks.

use std::{collections::HashSet, io::Read};

use crate::arrays::Cause;

pub const BLOCK: usize = 2880;

pub const CARD: usize = 80;
/// Far more than any real header has, so that a missing `END` does not make a header of the whole file.
const CARD_LIMIT: usize = 100_000;

/// Cards of printable ASCII without trailing blanks, up to but without `END`.
#[derive(Clone, Default)]
pub struct Header(pub Vec<String>);

impl Header {
    /// Reads whole blocks up to the one with `END`.
    pub fn read(stream: &mut impl Read) -> Result<Self, Cause> {
        let (mut cards, mut block) = (Vec::new(), Vec::with_capacity(BLOCK));
        while cards.len() < CARD_LIMIT {
            block.clear();
            stream.take(BLOCK as u64).read_to_end(&mut block)?;
            for bytes in block.chunks_exact(CARD) {
                let card = clean(bytes.iter().map(|&byte| char::from(byte)));
                if keyword(&card) == "END" {
                    return Ok(Self(cards));
                }
                cards.push(card);
            }
            if block.len() < BLOCK {
                return Err(Cause::Truncated("it ends within a FITS header".to_owned()));
            }
        }
        Err(Cause::Content("a FITS header has no END card".to_owned()))
    }

    /// Adds a card in the standard's fixed format. A text `value` comes with its quotes.
    pub fn push(&mut self, key: &str, value: impl ToString) {
        let value = value.to_string();
        self.0.push(if value.starts_with('\'') {
            format!("{key:8}= {value}")
        } else {
            format!("{key:8}= {value:>20}")
        });
    }

    /// Changes a card's value and keeps its place, which is fixed for those that say how data is stored.
    pub fn replace(&mut self, key: &str, value: impl ToString) {
        let place = self.0.iter().position(|card| keyword(card) == key);
        self.push(key, value);
        if let Some(place) = place {
            self.0.swap_remove(place);
        }
    }

    pub fn remove(&mut self, keys: &[&str]) {
        self.0.retain(|card| !keys.contains(&keyword(card)));
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let cards = self.0.iter().map(String::as_str).chain(["END"]);
        let mut bytes: Vec<u8> = cards.flat_map(|card| format!("{card:CARD$.CARD$}").into_bytes()).collect();
        bytes.resize(bytes.len().next_multiple_of(BLOCK), b' ');
        bytes
    }

    /// The value of the first card with this keyword, without quotes or comment.
    pub fn text(&self, key: &str) -> Option<String> {
        let card = self.0.iter().find(|card| keyword(card) == key)?;
        let value = card.split_once('=')?.1.trim_start();
        Some(match value.strip_prefix('\'') {
            Some(quoted) => quoted.replace("''", "\0").split('\'').next()?.trim_end().replace('\0', "'"),
            None => value.split('/').next()?.trim_end().to_owned(),
        })
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.text(key).is_some_and(|value| value == "T")
    }

    pub fn real(&self, key: &str) -> Result<Option<f64>, Cause> {
        let parse =
            |value: &str| value.replace(['D', 'd'], "E").parse().ok().filter(|real: &f64| real.is_finite());
        self.parsed(key, "a number", parse)
    }

    pub fn size(&self, key: &str) -> Result<Option<u64>, Cause> {
        self.parsed(key, "a size", |value| value.parse().ok())
    }

    pub fn parsed<T>(
        &self,
        key: &str,
        what: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Cause> {
        let Some(value) = self.text(key).filter(|value| !value.is_empty()) else { return Ok(None) };
        parse(&value).map(Some).ok_or_else(|| Cause::Content(format!("{key} = {value} is not {what}")))
    }

    /// The lengths under `NAXIS` or `ZNAXIS`, slowest axis first.
    pub fn shape(&self, key: &str) -> Result<Vec<u64>, Cause> {
        let length = |key: &str| self.size(key)?.ok_or_else(|| missing(key));
        (1..=length(key)?.min(999)).rev().map(|axis| length(&format!("{key}{axis}"))).collect()
    }
}

pub fn missing(key: &str) -> Cause {
    Cause::Content(format!("its header lacks {key}"))
}

/// `value` as a FITS string that fits on a card.
pub fn quoted(value: &str) -> String {
    format!("'{:8}'", clean(value.chars().take(34)).replace('\'', "''"))
}

/// One card's worth of `text`, in the characters that FITS allows.
pub fn clean(text: impl Iterator<Item = char>) -> String {
    let allowed = |c: char| match c {
        ' '..='~' => c,
        '\0'..' ' => ' ',
        _ => '?',
    };
    text.take(CARD).map(allowed).collect::<String>().trim_end().to_owned()
}

fn keyword(card: &str) -> &str {
    card.get(..8).unwrap_or(card).split('=').next().unwrap_or_default().trim_end()
}

/// An extension's cards, and then those of the primary HDU that it does not override.
pub fn inherit(own: &[String], primary: &[String]) -> Vec<String> {
    fn full_keyword(card: &str) -> &str {
        match (keyword(card), card.split_once('=')) {
            ("HIERARCH", Some((long, _))) => long.trim_end(),
            (short, _) => short,
        }
    }
    let overridden: HashSet<&str> = own.iter().map(|card| full_keyword(card)).collect();
    let (mut cards, mut kept) = (own.to_vec(), false);
    for card in primary {
        kept = match full_keyword(card) {
            "CONTINUE" => kept,
            "" | "COMMENT" | "HISTORY" => true,
            "EXTVER" | "NEXTEND" => false,
            key => !overridden.contains(key),
        };
        if kept {
            cards.push(card.clone());
        }
    }
    cards
}

/// Whether a card says how data is stored, and so would be false in another HDU.
pub fn is_structural(card: &str) -> bool {
    const WHOLE: &str = "SIMPLE XTENSION BITPIX NAXIS EXTEND PCOUNT GCOUNT GROUPS BSCALE BZERO BLANK CHECKSUM \
        DATASUM EXTNAME INHERIT END TFIELDS THEAP ZIMAGE ZSIMPLE ZTENSION ZEXTEND ZBLOCKED ZBITPIX \
        ZNAXIS ZPCOUNT ZGCOUNT ZCMPTYPE ZMASKCMP ZQUANTIZ ZDITHER0 ZBLANK ZSCALE ZZERO ZHECKSUM ZDATASUM";
    const NUMBERED: [&str; 7] = ["NAXIS", "ZNAXIS", "ZTILE", "ZNAME", "ZVAL", "TTYPE", "TFORM"];
    let key = keyword(card);
    WHOLE.split(' ').any(|whole| whole == key)
        || NUMBERED.contains(&key.trim_end_matches(|c: char| c.is_ascii_digit()))
}
