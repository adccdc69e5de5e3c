//! Keeps memory and spool within their limits.

use crate::sync::model::{Reset, Result, Table, bytes};
use crate::sync::schedule::Assembler;
use crate::sync::shared::Shared;

/// True if capture has to pause, because the disk takes nothing.
pub async fn enforce(shared: &Shared, assembler: &mut Assembler) -> Result<bool> {
    let (spool, limit) = (&shared.spool, *shared.settings.max_spool_megabytes.get());
    if spool.is_crowded() {
        assembler.seal_all();
        shared.tables.batches().seal_all();
    }
    spool.spill().await?;
    let enabled = |oid| shared.tables.by_source(oid).filter(Table::is_enabled).map(|it| it.id);
    let (fault, is_over) = (spool.fault(), spool.disk_bytes() > bytes(limit));
    if fault.is_some() || is_over {
        let unwanted = assembler.sizes().map(|(oid, _)| oid).filter(|oid| enabled(*oid).is_none());
        unwanted.collect::<Vec<_>>().into_iter().for_each(|oid| assembler.discard(oid));
    }
    if spool.disk_bytes() > bytes(limit)
        && !shared.tables.read(|view| view.backlog.is_winding_down())
    {
        let cause = format!("its changes outgrew the spool (max_spool_megabytes = {limit})");
        let mut open: Vec<(u32, u64)> = assembler.sizes().collect();
        let are_open_small = open.iter().map(|(_, size)| size).sum::<u64>() < bytes(limit) / 2;
        // The oldest changes keep the most files from being freed, whatever their own size.
        let oldest = shared.tables.read(|view| view.backlog.oldest()).filter(|_| are_open_small);
        if let Some(oldest) = oldest {
            shared.tables.reset(&[oldest], Reset::Error(cause)).await?;
        } else {
            // They share files, so it may take several to free any.
            open.sort_unstable_by_key(|(_, size)| *size);
            while spool.disk_bytes() > bytes(limit)
                && let Some((oid, _)) = open.pop()
            {
                shared.tables.reset(enabled(oid).as_slice(), Reset::Error(cause.clone())).await?;
                assembler.discard(oid);
            }
        }
    }
    Ok(fault.is_some())
}
