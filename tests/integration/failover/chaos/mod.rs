//! Two nodes between two pairs of servers, under load, and one fault after another.
//!
//! By default each kind of fault comes once. `make chaos` sets how long it goes on.

mod faults;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use self::faults::{DECK, Fault, Stage};
use super::bank::{self, Bank};
use crate::support::{Couple, Freshgate, Pair, Sql};

fn number(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_stale_or_torn_and_no_operator_is_needed() {
    let seed = number("FRESHGATE_TEST_SEED").unwrap_or(1);
    let (count, minutes) = (number("FRESHGATE_CHAOS_FAULTS"), number("FRESHGATE_CHAOS_MINUTES"));
    let is_short = count.or(minutes).is_none();
    let count = count.unwrap_or(if is_short { DECK.len() as u64 } else { u64::MAX });
    println!("FRESHGATE_TEST_SEED={seed}");

    let Pair { source, target } = Pair::start().await;
    source.connect().await.run(bank::TABLES).await;
    let (source, target) = tokio::join!(Couple::around(source), Couple::around(target));
    let node = || {
        let node = Freshgate::builder(&source.url(), &target.url()).tables("public.*");
        node.config("[sync]\nreload_after_gap = true").start()
    };
    let nodes = [node().await, node().await];
    nodes[0].wait_until_active().await;
    let bank = Bank::open(&source.port, &nodes.each_ref(), seed);
    let mut stage = Stage { nodes, source, target, bank, rng: StdRng::seed_from_u64(seed) };

    let (began, mut deck, mut times) = (Instant::now(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let is_in_time = |_: &u64| minutes.is_none_or(|limit| began.elapsed().as_secs() < limit * 60);
    for number in (1..=count).take_while(is_in_time) {
        if deck.is_empty() {
            let copies = |(fault, weight)| vec![fault; if is_short { 1 } else { weight }];
            deck = DECK.into_iter().flat_map(copies).collect();
            deck.shuffle(&mut stage.rng);
        }
        let fault: Fault = deck.pop().unwrap();
        println!("{number}: {fault:?} at {:.0?}", began.elapsed());
        let logged = stage.nodes.each_ref().map(|node| node.log().len());
        let took = stage.strike(fault).await;
        if took > Duration::from_secs(5) {
            let [a, b] = [0, 1].map(|node| stage.nodes[node].log().split_off(logged[node]));
            println!("That took {took:.1?}. One node logged:\n{a}The other:\n{b}");
        }
        times.entry(fault).or_default().push(took);
        // It would mean that a table needs RELOAD TABLE.
        assert!(!stage.bank.tally.refusals.lock().contains_key("55W02"), "a table is in Error");
    }

    let Stage { nodes, source, bank, .. } = &mut stage;
    let tally = bank.close(&source.primary, &nodes[0]).await;
    println!("\n| Fault | Count | Fresh again: median | longest |\n|---|---|---|---|");
    for (fault, mut times) in times {
        times.sort();
        let [median, longest] =
            [times.len() / 2, times.len() - 1].map(|at| Duration::as_secs_f64(&times[at]));
        println!("| {fault:?} | {} | {median:.1} s | {longest:.1} s |", times.len());
    }
    let fresh: u64 = tally.fresh_reads.iter().map(|count| count.load(SeqCst)).sum();
    let (transfers, whole) = (tally.transfers.load(SeqCst), tally.whole_reads.load(SeqCst));
    println!(
        "\nIn {:.0?}: {transfers} transfers, {fresh} fresh reads, {whole} whole reads. Failed reads: {:?}",
        began.elapsed(),
        tally.refusals.lock()
    );
}
