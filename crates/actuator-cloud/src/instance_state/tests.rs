use tokio::time::advance;

use super::*;

const PACE: Pace = Pace { poll: Duration::from_secs(2), settle: Duration::from_mins(5) };

fn dossier(has_run: bool, purpose: Purpose) -> Dossier {
    let name = machinist_api::Name::new("a", "m");
    let instance =
        Instance { has_run, ..Instance::new(name, machinist_actuator::Token::random(), String::new()) };
    let mut dossier = Dossier::new(instance.clone(), PACE, Instant::now());
    dossier.ask(&instance, purpose);
    dossier
}

fn missed(absence: Absence) -> Sighting {
    Err(absence).into()
}

fn found(state: State) -> Sighting {
    Ok(Report::new(state, "")).into()
}

fn failure(fault: Fault) -> Failure {
    Failure::new(fault, "no")
}

impl Dossier {
    async fn after(&mut self, seconds: u64, look: Result<Sighting, Failure>) -> Option<State> {
        advance(Duration::from_secs(seconds)).await;
        self.see(look, Instant::now());
        self.answer().ok().map(|report| report.state)
    }

    /// How many seconds of misses, one each second, it takes.
    async fn time_to_gone(&mut self, absence: Absence) -> u64 {
        let mut seconds = 0;
        while self.after(1, Ok(missed(absence))).await != Some(State::Gone) {
            seconds += 1;
        }
        seconds
    }

    fn try_launch(&mut self, request: u64, fault: Fault) -> bool {
        let step = self.begin_launch(request).continue_value();
        step.map(|before| self.end_launch(Err(failure(fault)), before)).is_some()
    }
}

#[tokio::test(start_paused = true)]
async fn absence_takes_the_settle_window_and_then_a_run_of_misses() {
    for (has_run, uptime, absence, expected) in [
        (false, 0, Absence::Unexplained, 299),
        (true, 0, Absence::Unexplained, 299),
        (false, 600, Absence::Unexplained, 1),
        (true, 600, Absence::Unexplained, 60),
        (true, 600, Absence::Unplaced, 300),
        (true, 0, Absence::Expected, 1),
    ] {
        let mut dossier = dossier(has_run, Purpose::Observe);
        advance(Duration::from_secs(uptime)).await;
        assert_eq!(dossier.time_to_gone(absence).await, expected, "{has_run} {uptime} {absence:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sighting_or_a_failed_look_breaks_the_run() {
    for interruption in [Ok(found(State::Running)), Err(failure(Fault::Busy))] {
        let mut dossier = dossier(true, Purpose::Observe);
        dossier.after(600, Ok(missed(Absence::Unexplained))).await;
        dossier.after(100, interruption).await;
        assert_eq!(dossier.time_to_gone(Absence::Unexplained).await, 60);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_launch_that_may_have_been_made_restarts_the_window() {
    for (fault, expected) in [(Fault::Unsure, 299), (Fault::Shortage, 0), (Fault::Queued, 0)] {
        let mut dossier = dossier(false, Purpose::Create);
        dossier.after(600, Ok(missed(Absence::Unexplained))).await;
        assert!(dossier.try_launch(1, fault));
        dossier.ask(&dossier.instance.clone(), Purpose::Delete);
        assert_eq!(dossier.time_to_gone(Absence::Unexplained).await, expected, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_launch_backs_off_and_an_invalid_one_waits_for_another_request() {
    let mut dossier = dossier(false, Purpose::Create);
    dossier.after(0, Ok(missed(Absence::Unexplained))).await;
    for wait in [20, 40, 80, 160, 320, 320] {
        assert!(dossier.try_launch(1, Fault::Shortage) && !dossier.try_launch(1, Fault::Shortage));
        assert_eq!(dossier.held_for(), Some(Duration::from_secs(wait)));
        advance(Duration::from_secs(wait)).await;
    }
    assert!(dossier.try_launch(1, Fault::Invalid));
    advance(Duration::from_hours(100)).await;
    assert!(!dossier.try_launch(1, Fault::Invalid) && dossier.try_launch(2, Fault::Invalid));
}

#[tokio::test(start_paused = true)]
async fn a_running_instance_rides_out_only_a_short_and_passing_outage() {
    let mut dossier = dossier(true, Purpose::Observe);
    dossier.after(0, Ok(found(State::Running))).await;
    assert_eq!(dossier.after(1, Err(failure(Fault::Unsure))).await, Some(State::Running));
    assert_eq!(dossier.after(300, Err(failure(Fault::Unsure))).await, None);
    dossier.after(1, Ok(found(State::Running))).await;
    assert_eq!(dossier.after(1, Err(failure(Fault::Denied))).await, None);
    dossier.after(1, Ok(missed(Absence::Unexplained))).await;
    assert_eq!(dossier.after(1, Err(failure(Fault::Unsure))).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_never_shows_is_announced_and_asked_for_again() {
    let mut dossier = dossier(true, Purpose::Delete);
    dossier.after(0, Ok(found(State::Running))).await;
    dossier.end_removal(Ok(()), Removal::Graceful).unwrap();
    assert_eq!(dossier.after(19, Ok(found(State::Running))).await, Some(State::Stopping));
    assert!(dossier.begin_deletion(Removal::Graceful).is_break());

    advance(PACE.poll).await;
    assert!(dossier.tempo() == Some(Tempo::Quick) && dossier.has_news());
    assert!(matches!(dossier.begin_deletion(Removal::Graceful), ControlFlow::Continue(Chore::Remove)));
}

#[tokio::test(start_paused = true)]
async fn an_old_or_lagging_look_undoes_nothing() {
    let (mut dossier, long_ago) = (dossier(true, Purpose::Observe), Instant::now());
    dossier.after(1, Ok(found(State::Stopping))).await;
    dossier.see(Ok(found(State::Running)), long_ago);
    assert_eq!(dossier.answer().unwrap().state, State::Stopping);
    dossier.after(1, Ok(found(State::Gone))).await;
    assert_eq!(dossier.after(1, Ok(found(State::Running))).await, Some(State::Gone));
}

#[tokio::test(start_paused = true)]
async fn an_absence_is_marked_as_inferred_and_removes_nothing_while_the_node_may_heartbeat() {
    for absence in [Absence::Expected, Absence::Unexplained, Absence::Unplaced] {
        let mut dossier = dossier(true, Purpose::Delete);
        dossier.time_to_gone(absence).await;
        assert!(dossier.answer().unwrap().is_inferred);
        assert!(matches!(dossier.begin_deletion(Removal::Graceful), ControlFlow::Continue(Chore::Tidy)));

        dossier.ask(&Instance { may_heartbeat: true, ..dossier.instance.clone() }, Purpose::Delete);
        assert!(dossier.begin_deletion(Removal::Graceful).is_break());
        assert_eq!(dossier.after(1, Ok(found(State::Running))).await, Some(State::Running));
        dossier.after(1, Ok(found(State::Gone))).await;
        assert!(!dossier.answer().unwrap().is_inferred);
    }
}
