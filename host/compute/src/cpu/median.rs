//! The running median.
//!
//! Each tile's values are sorted once. A box is then a set of ranks, held as bits: moving it by one pixel
//! flips two columns of bits, and the median is found by counting from where it last was.

const TILE: usize = 48;

/// `source` and `out` have rows of `columns` values, and `side` is odd.
pub fn running_median(source: &[f64], columns: usize, side: usize, out: &mut [f64]) {
    let (rows, reach) = (source.len() / columns, side / 2);
    let (mut sorted, mut ranks) = (Vec::new(), Vec::new());
    for top in (0..rows).step_by(TILE) {
        for left in (0..columns).step_by(TILE) {
            let (height, width) = (TILE.min(rows - top), TILE.min(columns - left));
            // Column-major, so that the ranks which enter or leave a box together lie together.
            let tall = height + side - 1;
            sorted.clear();
            for x in left..left + width + side - 1 {
                let x = x.saturating_sub(reach).min(columns - 1);
                for y in top..top + tall {
                    sorted.push((source[y.saturating_sub(reach).min(rows - 1) * columns + x], sorted.len()));
                }
            }
            sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            ranks.resize(sorted.len(), 0);
            sorted.iter().enumerate().for_each(|(rank, &(_, at))| ranks[at] = rank);

            for y in 0..height {
                let column = |x: usize| &ranks[x * tall + y..][..side];
                let mut set = RankSet { words: vec![0; sorted.len().div_ceil(64)], cursor: 0, before: 0 };
                (0..side - 1).for_each(|x| set.insert(column(x)));
                for (x, out) in out[(top + y) * columns + left..][..width].iter_mut().enumerate() {
                    set.insert(column(x + side - 1));
                    *out = sorted[set.nth(side * side / 2)].0;
                    set.remove(column(x));
                }
            }
        }
    }
}

struct RankSet {
    words: Vec<u64>,
    /// The word in which the last search ended, and the number of members in the words before it.
    cursor: usize,
    before: usize,
}

impl RankSet {
    fn insert(&mut self, ranks: &[usize]) {
        self.before += self.flip(ranks);
    }

    fn remove(&mut self, ranks: &[usize]) {
        self.before -= self.flip(ranks);
    }

    /// Counts the ranks that lie before the cursor.
    fn flip(&mut self, ranks: &[usize]) -> usize {
        let mut before = 0;
        for &rank in ranks {
            self.words[rank / 64] ^= 1 << (rank % 64);
            before += usize::from(rank / 64 < self.cursor);
        }
        before
    }

    fn nth(&mut self, n: usize) -> usize {
        let members = |word: u64| word.count_ones() as usize;
        while self.before > n {
            self.cursor -= 1;
            self.before -= members(self.words[self.cursor]);
        }
        while self.before + members(self.words[self.cursor]) <= n {
            self.before += members(self.words[self.cursor]);
            self.cursor += 1;
        }
        let word = (self.before..n).fold(self.words[self.cursor], |word, _| word & (word - 1));
        self.cursor * 64 + word.trailing_zeros() as usize
    }
}
