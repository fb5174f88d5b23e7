//! The main results as a bar chart, in SVG.

use crate::{Metric, Results, Target};

const PANELS: [Metric; 6] = [
    Metric::UpTime,
    Metric::UpgradeTime,
    Metric::DownTime,
    Metric::BurstLag,
    Metric::Cpu,
    Metric::PeakMemory,
];
// In pixels.
const PANEL_WIDTH: usize = 440;
const ROW: usize = 22;
const MARGIN: usize = 16;
const NAME_WIDTH: usize = 130;
const LONGEST_BAR: f64 = 220.0;

/// A panel for each main metric, in two columns. Each panel has its own linear scale.
pub fn svg(all: &[Results]) -> String {
    let panel_height = (all.len() + 2) * ROW;
    let measured = PANELS.into_iter().filter(|metric| all.iter().any(|it| it.get(*metric).is_some()));
    let panels: Vec<_> = measured
        .enumerate()
        .map(|(number, metric)| {
            let (x, y) = (MARGIN + number % 2 * PANEL_WIDTH, MARGIN + number / 2 * panel_height);
            format!("<g transform=\"translate({x} {y})\">\n{}\n</g>", panel(all, metric))
        })
        .collect();
    let (width, height) = (2 * PANEL_WIDTH + MARGIN, panels.len().div_ceil(2) * panel_height + MARGIN);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" \
         font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n</svg>\n",
        panels.join("\n")
    )
}

fn panel(all: &[Results], metric: Metric) -> String {
    let values: Vec<_> = all.iter().filter_map(|it| Some((&*it.name, it.get(metric)?))).collect();
    let most = values.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
    let bars = values.into_iter().zip(1..).map(|((name, value), row)| {
        let (y, length) = (row * ROW, (value / most * LONGEST_BAR).max(1.0));
        let (baseline, end) = (y + 13, NAME_WIDTH as f64 + length + 6.0);
        let colour = match name {
            Target::MACHINIST => "#0969da",
            Target::FLOOR => "#d0d7de",
            _ => "#6e7781",
        };
        let (name, value) = (name.replace('&', "&amp;").replace('<', "&lt;"), metric.show(value));
        format!(
            "<text y=\"{baseline}\">{name}</text>\
             <rect x=\"{NAME_WIDTH}\" y=\"{y}\" width=\"{length:.0}\" height=\"16\" fill=\"{colour}\"/>\
             <text x=\"{end:.0}\" y=\"{baseline}\">{value}</text>"
        )
    });
    let title = format!("<text y=\"13\" font-weight=\"bold\">{}</text>", metric.describe().0);
    bars.fold(title, |panel, bar| panel + "\n" + &bar)
}
