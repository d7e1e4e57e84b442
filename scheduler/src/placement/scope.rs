//! The GPUs that a request's selectors match, and whether it could ever fit them.
//!
//! This works on counts, never on single GPUs, so a long queue costs little.

use std::collections::{BTreeMap, BTreeSet};

use telewarp_protocol::pool::{Label, Request};

use super::inventory::{Class, Inventory};
use super::refusal::Refusal;
use super::share::{Gpu, Quota, Size, Use};

/// The matching GPUs of one model.
pub(super) struct Stock<'a> {
    pub gpu: &'a Gpu,
    /// In rising order.
    pub classes: Vec<usize>,
    pub available: u32,
    total: u32,
    /// Whether all its classes are known to be kept for a request that waits.
    pub is_kept: bool,
}

impl Stock<'_> {
    pub fn has(&self, class: &usize) -> bool {
        self.classes.binary_search(class).is_ok()
    }
}

/// How a request would sit on one [`Stock`].
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub stock: usize,
    pub size: Size,
    /// What the whole request would cost, if all its GPUs were of this model. A model is used only
    /// if that is within the quota, and so any mixture is too.
    pub cost: Use,
}

fn has(class: &Class, label: &Label) -> bool {
    let mut labels = class.labels.iter();
    labels.any(|(key, value)| *key == label.key && *value == label.value)
}

/// Refuses values that make no sense in any pool.
pub(super) fn validate(request: &Request) -> Result<(), Refusal> {
    match (request.gpus, request.memory_bytes, request.compute_percent) {
        (0, ..) => Err(Refusal::NoGpus),
        (_, Some(0), _) => Err(Refusal::NoMemory),
        (.., Some(percent @ (0 | 101..))) => Err(Refusal::BadPercent(percent)),
        _ => Ok(()),
    }
}

/// The GPUs that the request's model and labels match. There is at least one.
pub(super) fn select<'a>(
    inventory: &'a Inventory,
    request: &Request,
) -> Result<Vec<Stock<'a>>, Refusal> {
    let mut stocks = BTreeMap::new();
    for (index, class) in inventory.classes.iter().enumerate() {
        if class.total > 0 && request.labels.iter().all(|label| has(class, label)) {
            let stock = stocks.entry(&class.gpu).or_insert_with(|| Stock {
                gpu: &class.gpu,
                classes: Vec::new(),
                available: 0,
                total: 0,
                is_kept: false,
            });
            stock.classes.push(index);
            stock.available += class.available;
            stock.total += class.total;
        }
    }
    stocks.retain(|gpu, _| request.model.as_ref().is_none_or(|model| gpu.is_a(model)));
    if stocks.is_empty() {
        return Err(mismatch(inventory, request));
    }
    Ok(stocks.into_values().collect())
}

/// Which selector is the reason that nothing matches.
fn mismatch(inventory: &Inventory, request: &Request) -> Refusal {
    let classes = || inventory.classes.iter().filter(|class| class.total > 0);
    let gpus: BTreeSet<_> = classes().map(|class| &class.gpu).collect();
    if gpus.is_empty() {
        return Refusal::EmptyPool;
    }
    if let Some(model) = &request.model
        && !gpus.iter().any(|gpu| gpu.is_a(model))
    {
        let mut known: Vec<_> = gpus.iter().map(|gpu| gpu.name.clone()).collect();
        known.dedup();
        let model = model.clone();
        return Refusal::NoSuchModel { model, known };
    }
    let mut labels = request.labels.iter();
    match labels.find(|label| !classes().any(|class| has(class, label))) {
        Some(Label { key, value }) => Refusal::NoSuchLabel(format!("{key}={value}")),
        None => Refusal::NoSuchCombination,
    }
}

/// The models on which the request could run, were the pool idle and the quota unused.
pub(super) fn fits(stocks: &[Stock], request: &Request, quota: Quota) -> Result<Vec<Fit>, Refusal> {
    let fit = |(stock, Stock { gpu, .. }): (usize, &Stock)| {
        let size = gpu.size_for(request)?;
        let cost = gpu.cost(size).times(request.gpus);
        Some(Fit { stock, size, cost })
    };
    let mut fits: Vec<_> = stocks.iter().enumerate().filter_map(fit).collect();
    let count = |fits: &[Fit]| fits.iter().map(|fit| stocks[fit.stock].total).sum::<u32>();
    let (asked, most) = (request.gpus, count(&fits));
    if most < asked {
        let largest = stocks.iter().map(|stock| stock.gpu.memory_bytes).max();
        return Err(match request.memory_bytes.zip(largest) {
            Some((asked, most)) if asked > most => Refusal::TooMuchMemory { asked, most },
            _ => Refusal::TooManyGpus { asked, most },
        });
    }
    if let Some(gpus) = quota.gpus {
        let memory_bytes = None;
        let quota = Quota {
            memory_bytes,
            ..quota
        };
        fits.retain(|fit| quota.allows(fit.cost));
        if count(&fits) < asked {
            return Err(Refusal::OverGpuQuota(gpus));
        }
    }
    if let Some(memory_bytes) = quota.memory_bytes {
        fits.retain(|fit| quota.allows(fit.cost));
        if count(&fits) < asked {
            return Err(Refusal::OverMemoryQuota(memory_bytes));
        }
    }
    Ok(fits)
}
