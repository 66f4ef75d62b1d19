//! What an item's attempts have cost it.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charges {
    /// Failures by its own error. They count against `--retries`.
    pub retries: u32,
    /// Attempts that went down with their worker, device or node.
    pub losses: u8,
    /// Terms that ended without a word while it ran beside other items.
    pub unclean_ends: u8,
}

impl Charges {
    /// Whether one more loss is its last. An item gets two more tries after the first.
    pub fn is_on_last_try(self) -> bool {
        self.losses >= 2
    }

    /// It may be what brings the machine down, so it runs last and in ever smaller company.
    pub fn is_suspect(self) -> bool {
        self.unclean_ends >= 2
    }
}
