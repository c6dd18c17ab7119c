// Which of a table's columns are the input, and which the labels.
#pragma once

#include "harness/data/csv_table.hpp"
#include "harness/data/open_data.hpp"

namespace lockstep {

/// What is never data: the index that pandas or R writes, an id, and what a last separator leaves.
bool is_bookkeeping_column(const CsvTable& table, const CsvColumn& column);

/// The names that a key of the network's [columns] gives.
std::vector<std::string> configured_columns(const Network& network, std::string_view key);

/// By its name in any letter case, or else by its number from 1. Throws InputError for none.
size_t find_column(const CsvTable& table, const std::string& name);

/// Puts their names in the preparation of `data`, and says in its notes what was chosen. Without
/// `label_names` the labels are found too. Throws InputError unless the network takes that many.
void choose_columns(const Network& network, const CsvTable& table,
                    const std::vector<std::string>& label_names, Dataset& data);

}  // namespace lockstep
