// A CSV file as named columns: what lies between any title and the end.
#pragma once

#include <filesystem>
#include <map>

#include "engine/base/csv.hpp"

namespace lockstep {

/// What the columns of labels and of row numbers are usually called. The likeliest come first.
constexpr std::string_view usual_label_names = "label labels target class y";
constexpr std::string_view usual_index_names = "id index idx # rownames ...1";

struct CsvColumn {
  std::string heading;  ///< May be empty.
  std::string name;     ///< The heading, or "column N" if it has none of its own.
  /// True and false count as 1 and 0.
  std::vector<double> values;
  std::map<size_t, std::string> others;  ///< The cells that are no numbers, by row.
  bool is_text = false;                  ///< It has no number at all, or is empty.
};

struct CsvTable {
  std::string file;
  CsvDialect dialect;
  bool has_header = false;
  std::vector<int64_t> lines;  ///< Of each row of data.
  std::vector<CsvColumn> columns;
};

/// Rows of data have at least `needed` cells, and `label_names` may be in the header. Throws
/// InputError if there is no such row, or if their lengths differ.
CsvTable read_csv_table(const std::filesystem::path& file, size_t needed,
                        const std::vector<std::string>& label_names);

}  // namespace lockstep
