//! The figures as Markdown.

use std::collections::BTreeSet;

use crate::{Contender, Figures, Measure, figures::rounded};

/// Requests that are rarer than this, per Machine and in every contender, are left out.
const RARE: f64 = 0.01;

/// A row for each measure, with how machinist compares to the best other manager and to the floor.
pub fn summary(all: &[Figures]) -> String {
    let least = |measure, is_wanted: fn(&str) -> bool| {
        let values = all.iter().filter(|it| is_wanted(&it.name)).filter_map(|it| it.get(measure));
        values.min_by(f64::total_cmp)
    };
    let ratio = |above: Option<f64>, below: Option<f64>| {
        above.zip(below.filter(|below| *below > 0.0)).map(|(above, below)| rounded(above / below))
    };
    let measures: BTreeSet<Measure> = all.iter().flat_map(|it| it.values.keys().copied()).collect();
    let rows = measures.into_iter().map(|measure| {
        let ours = least(measure, |name| name == Contender::MACHINIST);
        let best = least(measure, |name| ![Contender::MACHINIST, Contender::FLOOR].contains(&name));
        let ratios = [ratio(best, ours), ratio(ours, least(measure, |name| name == Contender::FLOOR))];
        let values = all.iter().map(|it| it.get(measure).map(|value| measure.show(value)));
        (measure.describe().0.to_owned(), values.chain(ratios).collect())
    });
    let names = all.iter().map(|it| &*it.name).chain(["best other ÷ machinist", "machinist ÷ floor"]);
    markdown("Measure", names, rows)
}

/// A row for each sort of request, with how many were made per Machine.
pub fn requests(all: &[Figures]) -> String {
    let common = all.iter().flat_map(|it| &it.requests).filter(|(_, count)| **count >= RARE);
    let sorts: BTreeSet<_> = common.map(|(sort, _)| sort).collect();
    let rows = sorts.into_iter().map(|sort| {
        let counts = all.iter().map(|it| it.requests.get(sort).copied().map(rounded));
        (format!("To {}: {}", sort.0, sort.1), counts.collect())
    });
    markdown("Requests per Machine", all.iter().map(|it| &*it.name), rows)
}

/// A column with no figures is left out.
fn markdown<'a>(
    corner: &str,
    columns: impl Iterator<Item = &'a str>,
    rows: impl Iterator<Item = (String, Vec<Option<String>>)>,
) -> String {
    let rows: Vec<_> = rows.collect();
    let is_used = |column| rows.iter().any(|(_, cells)| cells.get(column).is_some_and(Option::is_some));
    let (used, columns): (Vec<_>, Vec<_>) = columns.enumerate().filter(|(at, _)| is_used(*at)).unzip();
    let head = format!("| {corner} | {} |\n|---|{}\n", columns.join(" | "), "--:|".repeat(columns.len()));
    let line = |(title, cells): &(String, Vec<Option<String>>)| {
        let cells: Vec<_> =
            used.iter().map(|at| cells.get(*at).and_then(Option::as_deref).unwrap_or("")).collect();
        format!("| {title} | {} |\n", cells.join(" | "))
    };
    rows.iter().map(line).fold(head, |table, line| table + &line)
}
