# `tallyho test` runs each item on the CPU, and compares its record with the one given here. Then one worker runs it
# twice on the CPU, and twice on a GPU or the emulator, and the records and the outputs must be the same each time.
# Paths of inputs are relative to this file. `tolerance` is relative, and 1e-9 by default.
- name: values are doubled
  item: {values: [1, 2, 3.5]}
  record: {count: 3, sum: 13}

- name: the gain is an option
  item: {values: [1, 2, 3.5]}
  options: {gain: -0.5}
  record: {sum: -3.25}

- name: an empty list is bad input
  item: {values: []}
  fails: there are no values
