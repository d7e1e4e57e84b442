//! Use over time, in bounded memory: the longer a scheduler has run, the coarser its steps.
//!
//! It is sampled from the replica and never stored, so each scheduler's begins when it starts.

use std::collections::{BTreeMap, VecDeque};

use super::census::Load;
use crate::admin::{self, Series};

const MAX_STEPS: usize = 720;
const FIRST_STEP_SECONDS: u64 = 2;

/// At this length the steps cover a little over a day, and the oldest are dropped.
const LAST_STEP_SECONDS: u64 = 128;

/// How many tenants have a series of their own in one answer. The total counts all.
const MAX_TENANTS: usize = 64;

pub struct History {
    step_seconds: u64,
    /// Oldest first.
    steps: VecDeque<Step>,
}

/// The sums of the samples of one step.
struct Step {
    start: u64,
    samples: u32,
    capacity: f64,
    tenants: BTreeMap<String, Load>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            step_seconds: FIRST_STEP_SECONDS,
            steps: VecDeque::new(),
        }
    }
}

impl History {
    /// Adds a sample, taken at a Unix time.
    pub fn record(&mut self, time: u64, capacity: u32, tenants: BTreeMap<String, Load>) {
        // The clock may have been set back.
        while self.steps.pop_back_if(|last| last.start > time).is_some() {}
        self.add(Step {
            start: time,
            samples: 1,
            capacity: capacity.into(),
            tenants,
        });
        while self.steps.len() > MAX_STEPS {
            if self.step_seconds == LAST_STEP_SECONDS {
                self.steps.pop_front();
                continue;
            }
            self.step_seconds *= 2;
            for step in std::mem::take(&mut self.steps) {
                self.add(step);
            }
        }
    }

    fn add(&mut self, mut step: Step) {
        step.start -= step.start % self.step_seconds;
        let Some(last) = (self.steps.back_mut()).filter(|last| last.start == step.start) else {
            return self.steps.push_back(step);
        };
        last.samples += step.samples;
        last.capacity += step.capacity;
        for (tenant, load) in step.tenants {
            *last.tenants.entry(tenant).or_default() += load;
        }
    }

    /// The history of the pool, or `only` that of one tenant.
    pub fn report(&self, only: Option<&str>) -> admin::History {
        let mut totals = BTreeMap::<&str, Load>::new();
        for (tenant, load) in self.steps.iter().flat_map(|step| &step.tenants) {
            if only.is_none_or(|only| only == tenant) {
                *totals.entry(tenant).or_default() += *load;
            }
        }
        let mut busiest = Vec::from_iter(totals);
        busiest.sort_by(|(_, a), (_, b)| b.gpus.total_cmp(&a.gpus));
        busiest.truncate(MAX_TENANTS);
        let named = |(tenant, _): (&str, _)| (tenant.to_owned(), self.series(Some(tenant)));
        let capacity = self.steps.iter().map(|step| step.mean(step.capacity));
        admin::History {
            step_seconds: self.step_seconds,
            times: self.steps.iter().map(|step| step.start).collect(),
            capacity: only.is_none().then(|| capacity.collect()),
            total: self.series(only),
            tenants: busiest.into_iter().map(named).collect(),
        }
    }

    fn series(&self, only: Option<&str>) -> Series {
        let mut series = Series::default();
        for step in &self.steps {
            let mut sum = Load::default();
            match only {
                Some(tenant) => sum += step.tenants.get(tenant).copied().unwrap_or_default(),
                None => step.tenants.values().for_each(|load| sum += *load),
            }
            series.gpus.push(step.mean(sum.gpus));
            series.memory_bytes.push(step.mean(sum.memory_bytes));
            series.queued.push(step.mean(sum.queued));
        }
        series
    }
}

impl Step {
    fn mean(&self, sum: f64) -> f64 {
        sum / f64::from(self.samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(tenants: &[(&str, f64)]) -> BTreeMap<String, Load> {
        let load = |&(name, gpus): &(&str, f64)| {
            let idle = Load::default();
            (name.to_owned(), Load { gpus, ..idle })
        };
        tenants.iter().map(load).collect()
    }

    #[test]
    fn steps_grow_keep_their_means_and_stay_bounded() {
        let mut history = History::default();
        let end = 2 * LAST_STEP_SECONDS * MAX_STEPS as u64;
        for time in 0..end {
            history.record(time, 8, holding(&[("red", (time % 2) as f64)]));
            assert!(history.steps.len() <= MAX_STEPS);
        }
        let report = history.report(None);
        assert_eq!(report.step_seconds, LAST_STEP_SECONDS);
        assert_eq!(report.times[0], end / 2);
        assert_eq!(report.total.gpus, [0.5; MAX_STEPS]);
        assert_eq!(report.capacity.unwrap(), [8.0; MAX_STEPS]);
    }

    #[test]
    fn a_tenant_sees_only_itself() {
        let mut history = History::default();
        history.record(10, 8, holding(&[("red", 1.0), ("blue", 2.0)]));
        assert_eq!(history.report(None).total.gpus, [3.0]);
        let own = history.report(Some("red"));
        assert_eq!((own.total.gpus, own.capacity), (vec![1.0], None));
        assert_eq!(Vec::from_iter(own.tenants.keys()), ["red"]);
    }

    #[test]
    fn times_rise_when_the_clock_is_set_back() {
        let mut history = History::default();
        for time in [10, 500, 502, 20] {
            history.record(time, 1, holding(&[]));
        }
        assert_eq!(history.report(None).times, [10, 20]);
    }
}
