//! Text output: lines, tables and colour.
//!
//! Text from a cluster is untrusted. A [`Line`] replaces control characters, so such text cannot control the
//! terminal or start a line of its own. All text output must be made of lines.

use std::io;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use machinist_api::Time;
use machinist_runtime::text::{is_unsafe_to_print, one_line};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// One very long cell does not make its column wider than this.
const MAX_COLUMN_WIDTH: usize = 256;

/// What a piece of text means to the reader. It selects the colour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    /// Ordinary text.
    Plain,
    /// A heading, or a command to copy.
    Strong,
    /// Something is healthy or done.
    Good,
    /// Something is in progress, or is not known.
    Warning,
    /// Something needs attention.
    Bad,
}

impl Tone {
    /// A line with this text.
    pub fn line(self, text: impl AsRef<str>) -> Line {
        Line(vec![(self, one_line(text.as_ref()))])
    }

    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        }
    }
}

/// One line of output, or one cell of a table. The default is an empty line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line(Vec<(Tone, String)>);

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Tone::Plain.line(text)
    }
}

impl Line {
    /// Appends `more` to this line.
    #[must_use]
    pub fn then(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    /// The number of terminal columns that the line takes.
    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.width()).sum()
    }
}

/// What the output can show. The default is a file or a pipe.
#[derive(Clone, Copy, Default)]
pub struct Screen {
    /// Whether to print colours.
    pub has_colour: bool,
    /// The width of the terminal. `None` for a file or a pipe, which have no limit.
    pub width: Option<usize>,
}

impl Screen {
    /// Standard output. It has colour only if it is a terminal, unless `NO_COLOR` or `CLICOLOR_FORCE` is set.
    pub fn stdout() -> Self {
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
        Self {
            has_colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            width: size.map(|size| usize::from(size.ws_col)).filter(|width| *width > 0),
        }
    }

    /// Joins the lines. Each ends with a newline, and none is cut.
    pub fn render(self, lines: &[Line]) -> String {
        let paint = |(tone, text): &(Tone, String)| {
            let style = if self.has_colour && !text.is_empty() { tone.style() } else { Style::new() };
            format!("{style}{text}{style:#}")
        };
        lines
            .iter()
            .map(|line| line.0.iter().map(paint).collect::<String>().trim_end().to_owned() + "\n")
            .collect()
    }

    /// Starts each line of `text` with `prefix`. On a terminal, long lines are also broken between words.
    pub fn wrap(self, prefix: &str, text: &str) -> Vec<Line> {
        let width = self.width.map_or(usize::MAX, |width| width.saturating_sub(prefix.width()).max(1));
        let lines = text.lines().flat_map(|line| break_line(&one_line(line), width));
        lines.map(|line| Line::from(prefix).then(line)).collect()
    }
}

/// A word is broken only if it is wider than a whole line.
fn break_line(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0);
    for word in text.split_inclusive(' ') {
        let mut needed = word.trim_end().width();
        for character in word.chars() {
            let columns = character.width().unwrap_or(0);
            if character != ' ' && used > 0 && used + needed.max(columns) > width {
                lines.push(std::mem::take(&mut line));
                used = 0;
            }
            line.push(character);
            (used, needed) = (used + columns, 0);
        }
    }
    lines.push(line);
    lines
}

/// Aligns the cells in columns, with two spaces between them. The last column is not padded.
pub fn table<const N: usize>(rows: &[[Line; N]]) -> Vec<Line> {
    let widest = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max();
    let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or(0).min(MAX_COLUMN_WIDTH));
    let align = |row: &[Line; N]| {
        let (mut line, mut padding) = (Line::default(), 0);
        for (cell, width) in row.iter().zip(widths) {
            line = line.then(" ".repeat(padding)).then(cell.clone());
            padding = width.saturating_sub(cell.width()) + 2;
        }
        line
    };
    rows.iter().map(align).collect()
}

/// Whether the message has this object's name as a whole word, so that `w-10` does not count as `w-1`.
pub fn mentions(message: &str, name: &str) -> bool {
    let words = message.split(|c: char| !c.is_ascii_alphanumeric() && !['-', '.'].contains(&c));
    words.map(|word| word.trim_end_matches('.')).any(|word| word == name)
}

/// The time from `then` to `now`, in one unit, such as `90s` or `3h`.
pub fn age(then: Time, now: Time) -> String {
    match now.since(then).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Quotes the words for a POSIX shell. Returns `None` if a word has a character that is unsafe to print, because
/// replacing the character would change what the command does.
pub fn shell_command<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<String> {
    shlex::try_join(words).ok().filter(|command| !command.contains(is_unsafe_to_print))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_mentioned_only_as_a_whole_word() {
        let message = "these never joined: w-10, a.b and x-w-2. Wait";
        let mentioned = ["w-10", "a.b", "x-w-2", "w-1", "w-2", "a"].map(|name| mentions(message, name));
        assert_eq!(mentioned, [true, true, true, false, false, false]);
    }

    #[test]
    fn colours_and_control_characters_do_not_change_the_columns() {
        let lines = table(&[[Tone::Bad.line("a"), "b".into()], ["c\x1b\nd".into(), Line::default()]]);
        assert_eq!(Screen::default().render(&lines), "a     b\nc  d\n");
        let coloured = Screen { has_colour: true, width: None };
        assert_eq!(coloured.render(&lines), "\x1b[31ma\x1b[0m     b\nc  d\n");
    }

    #[test]
    fn text_is_wrapped_only_on_a_terminal() {
        let wrapped = |width| {
            let screen = Screen { has_colour: false, width };
            screen.render(&screen.wrap("> ", "ab cd ef ghijklm\n日本語"))
        };
        assert_eq!(wrapped(None), "> ab cd ef ghijklm\n> 日本語\n");
        assert_eq!(wrapped(Some(7)), "> ab cd\n> ef\n> ghijk\n> lm\n> 日本\n> 語\n");
    }
}
