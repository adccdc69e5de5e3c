//! What a console session takes of the memory budget.

use foldhash::HashMap;

use crate::limits::Account;
use crate::pg::Diagnostic;

/// So little is not asked for unless it is kept, or a session could not close what it holds.
const TRIFLE_BYTES: usize = 64 << 10;

/// The unnamed statement and portal have an empty name. A Query's rows count as the latter's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Item {
    Message,
    Statement(String),
    Portal(String),
    Rows(String),
}

pub struct Ledger {
    account: Account,
    items: HashMap<Item, usize>,
    total: usize,
}

impl Item {
    fn is_kept(&self) -> bool {
        match self {
            Self::Message => false,
            Self::Statement(name) | Self::Portal(name) | Self::Rows(name) => !name.is_empty(),
        }
    }
}

impl Ledger {
    pub fn new(account: Account) -> Self {
        Self { account, items: HashMap::default(), total: 0 }
    }

    pub fn bytes_of(&self, item: &Item) -> usize {
        self.items.get(item).copied().unwrap_or_default()
    }

    /// Lets `item` take `bytes`, in place of what it took before.
    pub fn enter(&mut self, item: Item, bytes: usize) -> Result<(), Diagnostic> {
        // The message may yet fail, and leave the old one of that name in place.
        let bytes = if item.is_kept() { bytes.max(self.bytes_of(&item)) } else { bytes };
        let total = self.total - self.bytes_of(&item) + bytes;
        if item.is_kept() || bytes > TRIFLE_BYTES {
            self.account.ask(total)?;
        }
        self.account.report(total);
        self.total = total;
        self.items.insert(item, bytes);
        Ok(())
    }

    pub fn strike_portal(&mut self, name: String) {
        self.strike(&Item::Rows(name.clone()));
        self.strike(&Item::Portal(name));
    }

    pub fn strike(&mut self, item: &Item) {
        self.total -= self.items.remove(item).unwrap_or_default();
        self.account.report(self.total);
    }
}
