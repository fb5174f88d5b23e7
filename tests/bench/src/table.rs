//! The results as Markdown tables.

use std::collections::BTreeSet;

use crate::{Metric, Results, Target, results::rounded};

/// A request is left out of the table if every target makes it less often than this.
const MIN_REQUESTS_PER_MACHINE: f64 = 0.01;

/// A row for each metric, which compares machinist with the best other manager and with the floor.
pub fn summary(all: &[Results]) -> String {
    let least = |metric, is_wanted: fn(&str) -> bool| {
        let values = all.iter().filter(|it| is_wanted(&it.name)).filter_map(|it| it.get(metric));
        values.min_by(f64::total_cmp)
    };
    let ratio = |above: Option<f64>, below: Option<f64>| {
        above.zip(below.filter(|below| *below > 0.0)).map(|(above, below)| rounded(above / below))
    };
    let metrics: BTreeSet<Metric> = all.iter().flat_map(|it| it.values.keys().copied()).collect();
    let rows = metrics.into_iter().map(|metric| {
        let ours = least(metric, |name| name == Target::MACHINIST);
        let best = least(metric, |name| ![Target::MACHINIST, Target::FLOOR].contains(&name));
        let ratios = [ratio(best, ours), ratio(ours, least(metric, |name| name == Target::FLOOR))];
        let values = all.iter().map(|it| it.get(metric).map(|value| metric.show(value)));
        (metric.describe().0.to_owned(), values.chain(ratios).collect())
    });
    let names = all.iter().map(|it| &*it.name).chain(["best other ÷ machinist", "machinist ÷ floor"]);
    markdown("Metric", names, rows)
}

/// A row for each type of request, with the number of such requests per Machine.
pub fn requests(all: &[Results]) -> String {
    let common =
        all.iter().flat_map(|it| &it.requests).filter(|(_, count)| **count >= MIN_REQUESTS_PER_MACHINE);
    let by_request: BTreeSet<_> = common.map(|(request, _)| request).collect();
    let rows = by_request.into_iter().map(|request| {
        let counts = all.iter().map(|it| it.requests.get(request).copied().map(rounded));
        (format!("To {}: {}", request.0, request.1), counts.collect())
    });
    markdown("Requests per Machine", all.iter().map(|it| &*it.name), rows)
}

/// A column with no values is left out.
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
