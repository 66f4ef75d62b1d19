//! Colours for the terminal. Text is always painted, and washed where its stream takes no colour.

use console::Style;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ink {
    Good,
    Bad,
    Wary,
    Busy,
    Strong,
    Faint,
}

impl Ink {
    pub fn on(self, text: impl std::fmt::Display) -> String {
        let style = Style::new().force_styling(true);
        let style = match self {
            Self::Good => style.green(),
            Self::Bad => style.red(),
            Self::Wary => style.yellow(),
            Self::Busy => style.cyan(),
            Self::Strong => style.bold(),
            Self::Faint => style.dim(),
        };
        style.apply_to(text).to_string()
    }

    pub fn bold(self, text: impl std::fmt::Display) -> String {
        Self::Strong.on(self.on(text))
    }
}

pub fn for_stdout(text: String) -> String {
    if console::colors_enabled() { text } else { wash(&text) }
}

pub fn for_stderr(text: String) -> String {
    if console::colors_enabled_stderr() { text } else { wash(&text) }
}

pub fn wash(text: &str) -> String {
    console::strip_ansi_codes(text).into_owned()
}

/// `text` with spaces after it, to fill `width` columns.
pub fn pad(text: &str, width: usize) -> String {
    console::pad_str(text, width, console::Alignment::Left, None).into_owned()
}

/// The columns that the widest of `texts` takes.
pub fn widest(texts: impl IntoIterator<Item = impl AsRef<str>>) -> usize {
    texts.into_iter().map(|text| console::measure_text_width(text.as_ref())).max().unwrap_or(0)
}

/// `text` broken at spaces into lines of at most `width` columns, where its words allow that.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if widest([&line]) + widest([word]) < width => line.extend([" ", word]),
            _ => lines.push(word.into()),
        }
    }
    lines
}
