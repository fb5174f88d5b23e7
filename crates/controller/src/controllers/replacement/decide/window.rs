//! The windows of a DisruptionPolicy. A window opens and closes by the local time in its time zone. So it is
//! shorter or longer on a night when daylight saving time begins or ends.

use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, DateTime, Time, Weekday},
    tz::{TimeZone, TimeZoneDatabase},
};
use machinist_api::disruption_policy::{self, Day};

/// A weekly window can be skipped once, if the clock jumps over it.
const DAYS_AHEAD: usize = 16;

pub(super) struct Windows(Vec<Window>);

struct Window {
    /// `None` means every day.
    days: Option<Vec<Weekday>>,
    start: Time,
    end: Time,
    zone: TimeZone,
}

impl Windows {
    pub(super) fn parse(windows: &[disruption_policy::Window]) -> Result<Self, String> {
        let parse =
            |(index, window)| Window::parse(window).map_err(|why| format!("spec.windows[{index}]: {why}"));
        windows.iter().enumerate().map(parse).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn is_open(&self, time: Timestamp) -> bool {
        self.0.iter().any(|window| window.is_open(time))
    }

    /// When a window next opens or, if one is open at `now`, when none is open any more.
    pub(super) fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let mut candidates: Vec<_> =
            self.0.iter().flat_map(|it| it.edges(now)).filter(|edge| *edge > now).collect();
        candidates.sort();
        let is_open = self.is_open(now);
        candidates.into_iter().find(|edge| self.is_open(*edge) != is_open)
    }
}

impl Window {
    fn parse(window: &disruption_policy::Window) -> Result<Self, String> {
        let time = |text: &str| {
            Time::strptime("%H:%M", text)
                .map_err(|_| format!("{text:?} is not a time of the day such as 22:00"))
        };
        if window.start == window.end {
            return Err("start and end must differ; a whole day is from 00:00 to 24:00".into());
        }
        // The bundled zones are used everywhere, so that a policy means the same with and without zone files.
        let zone = window.time_zone.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
            zone.ok_or_else(|| format!("{name:?} is not a time zone such as Europe/Berlin"))
        })?;
        Ok(Self {
            days: window.days.as_ref().map(|days| days.iter().copied().map(weekday).collect()),
            start: time(&window.start)?,
            end: if window.end == "24:00" { Time::midnight() } else { time(&window.end)? },
            zone,
        })
    }

    fn is_open(&self, time: Timestamp) -> bool {
        let local = self.zone.to_datetime(time);
        self.spans_from(local.date()).take(2).flatten().any(|(start, end)| (start..end).contains(&local))
    }

    /// The instants at which the window may open or close. A local time can occur twice or not at all.
    fn edges(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let spans = self.spans_from(self.zone.to_datetime(now).date()).take(DAYS_AHEAD).flatten();
        let instants = spans.flat_map(<[_; 2]>::from).flat_map(|local| {
            let ambiguous = self.zone.to_ambiguous_timestamp(local);
            [ambiguous.earlier().ok(), ambiguous.later().ok()]
        });
        let changes = self.zone.following(now).map(|transition| transition.timestamp());
        instants
            .flatten()
            .chain(changes.take_while(move |it| it.duration_since(now) < SignedDuration::from_hours(24 * 15)))
    }

    /// For each day from the one before `date`: when the window opens and closes, if it opens on that day.
    fn spans_from(&self, date: Date) -> impl Iterator<Item = Option<(DateTime, DateTime)>> {
        date.yesterday().unwrap_or(date).series(1.day()).map(|day| {
            let last_day = if self.end > self.start { day } else { day.tomorrow().ok()? };
            let opens = self.days.as_ref().is_none_or(|days| days.contains(&day.weekday()));
            opens.then(|| (day.to_datetime(self.start), last_day.to_datetime(self.end)))
        })
    }
}

fn weekday(day: Day) -> Weekday {
    match day {
        Day::Mon => Weekday::Monday,
        Day::Tue => Weekday::Tuesday,
        Day::Wed => Weekday::Wednesday,
        Day::Thu => Weekday::Thursday,
        Day::Fri => Weekday::Friday,
        Day::Sat => Weekday::Saturday,
        Day::Sun => Weekday::Sunday,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(windows: &Value) -> Result<Windows, String> {
        Windows::parse(&serde_json::from_value::<Vec<_>>(windows.clone()).unwrap())
    }

    /// Berlin's clocks go from 02:00 to 03:00 on Sunday 2027-03-28, and from 03:00 to 02:00 on Sunday 2027-10-31. Both
    /// happen at 01:00 UTC.
    #[test]
    fn a_window_follows_the_wall_clock_across_midnight_and_daylight_saving() {
        let berlin = |day, start, end| json!([{"days": [day], "start": start, "end": end, "timeZone": "Europe/Berlin"}]);
        let (night, small_hours) = (berlin("Sat", "22:00", "04:00"), berlin("Sun", "02:15", "02:45"));
        let adjoining = json!([{"start": "22:00", "end": "24:00"}, {"start": "00:00", "end": "01:00"}]);
        let auckland =
            json!([{"days": ["Mon"], "start": "00:00", "end": "24:00", "timeZone": "Pacific/Auckland"}]);
        for (case, windows, now, is_open, next_change) in [
            ("before", &night, "2027-01-02T20:59:59Z", false, "2027-01-02T21:00:00Z"),
            ("the start is inside", &night, "2027-01-02T21:00:00Z", true, "2027-01-03T03:00:00Z"),
            ("after midnight", &night, "2027-01-03T02:59:59Z", true, "2027-01-03T03:00:00Z"),
            ("the end is outside", &night, "2027-01-03T03:00:00Z", false, "2027-01-09T21:00:00Z"),
            ("the morning of the listed day", &night, "2027-01-02T01:00:00Z", false, "2027-01-02T21:00:00Z"),
            ("summer", &night, "2027-07-03T12:00:00Z", false, "2027-07-03T20:00:00Z"),
            ("a short night", &night, "2027-03-27T21:00:00Z", true, "2027-03-28T02:00:00Z"),
            ("a long night", &night, "2027-10-30T20:00:00Z", true, "2027-10-31T03:00:00Z"),
            (
                "a start that is skipped",
                &berlin("Sun", "02:30", "05:00"),
                "2027-03-28T00:00:00Z",
                false,
                "2027-03-28T01:00:00Z",
            ),
            ("a window that is skipped", &small_hours, "2027-03-21T02:00:00Z", false, "2027-04-04T00:15:00Z"),
            (
                "a window that comes twice",
                &small_hours,
                "2027-10-31T00:45:00Z",
                false,
                "2027-10-31T01:15:00Z",
            ),
            ("two windows that adjoin", &adjoining, "2027-01-02T23:00:00Z", true, "2027-01-03T01:00:00Z"),
            ("another day than in UTC", &auckland, "2027-01-03T11:00:00Z", true, "2027-01-04T11:00:00Z"),
        ] {
            let (windows, now) = (parse(windows).unwrap(), now.parse().unwrap());
            assert_eq!(
                (windows.is_open(now), windows.next_change(now)),
                (is_open, next_change.parse().ok()),
                "{case}"
            );
        }
    }

    #[test]
    fn a_malformed_window_is_an_error() {
        for (window, words) in [
            (json!({"start": "22:00", "end": "04:00", "timeZone": "Europe/Berlim"}), "not a time zone"),
            (json!({"start": "22:00", "end": "04:00", "timeZone": "Etc/Unknown"}), "not a time zone"),
            (json!({"start": "25:00", "end": "04:00"}), "not a time of the day"),
            (json!({"start": "04:00", "end": "04:00"}), "must differ"),
        ] {
            assert!(parse(&json!([window])).err().unwrap().contains(words), "{window}");
        }
    }
}
