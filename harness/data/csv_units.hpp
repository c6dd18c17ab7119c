// Columns that a spreadsheet has given a format of their own.
#pragma once

#include "harness/data/csv_table.hpp"

namespace lockstep {

/// Gives values to the cells that were no numbers, and returns true, if they all have one currency
/// sign or unit, or the other decimal mark, and the column's other cells do not contradict that.
bool read_own_format(CsvColumn& column, const CsvDialect& dialect);

}  // namespace lockstep
