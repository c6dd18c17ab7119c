#include "harness/data/open_data.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "engine/base/text.hpp"
#include "engine/train/profile.hpp"
#include "harness/data/hold_out.hpp"
#include "harness/data/names.hpp"
#include "harness/data/parts.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

enum class DataFormat : uint8_t { other, csv, arrays, idx };

DataFormat format_by_name(const fs::path& file) {
  const std::string ending = file.extension();
  if (is_named_one_of(ending, ".csv .tsv")) return DataFormat::csv;
  if (is_named_one_of(ending, ".npz .npy .h5 .hdf5 .safetensors .pt")) return DataFormat::arrays;
  const bool idx = folded_name(file.filename().native()).find("ubyte") != std::string::npos;
  return idx ? DataFormat::idx : DataFormat::other;
}

std::vector<fs::path> data_files_in(const fs::path& folder, DataFormat format) {
  std::vector<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    // Excel keeps "~$NAME" beside a file that is open.
    const bool hidden = file.filename().native().find_first_of(".~") == 0;
    if (!hidden && format_by_name(file) == format) files.push_back(file);
  }
  std::ranges::sort(files);
  return files;
}

/// `idx` stands for all that the engine reads itself.
DataFormat format_of_data(const Network& network, const fs::path& path) {
  if (network.data == "text" || !fs::exists(path)) return DataFormat::idx;
  if (!fs::is_directory(path)) {
    require(!is_named_one_of(path.extension().native(),
                             ".xlsx .xls .ods .parquet .feather .json .jsonl"),
            "{}: Lockstep does not read this kind of file; save the table as CSV", path.string());
    const DataFormat format = format_by_name(path);
    return format == DataFormat::other ? DataFormat::csv : format;
  }
  if (!data_files_in(path, DataFormat::idx).empty()) return DataFormat::idx;
  const bool csv = !data_files_in(path, DataFormat::csv).empty();
  const bool arrays = !data_files_in(path, DataFormat::arrays).empty();
  const auto is_part = [](const fs::path& file) {
    return part_named(file.stem().native()) != PartKind::whole;
  };
  // Beside tables, a file of arrays is usually a checkpoint.
  if (arrays && (!csv || std::ranges::any_of(data_files_in(path, DataFormat::arrays), is_part))) {
    require(std::ranges::none_of(data_files_in(path, DataFormat::csv), is_part),
            "{}: both CSV files and arrays are here; keep each kind in its own folder",
            path.string());
    return DataFormat::arrays;
  }
  return csv ? DataFormat::csv : DataFormat::idx;
}

DataParts read_csv_parts(const Network& network, const DataRequest& request,
                         const DataChoices& choices, Dataset& data) {
  const auto read = [&](const fs::path& file) {
    return read_csv_part(network, file, choices.label_columns, data);
  };
  if (!fs::is_directory(request.path)) return {.train = read(request.path)};
  std::map<PartKind, std::vector<fs::path>> files;
  for (const fs::path& file : data_files_in(request.path, DataFormat::csv)) {
    files[part_named(file.stem().native())].push_back(file);
  }
  const auto only = [&](PartKind kind) {
    const std::vector<fs::path>& found = files[kind];
    require(found.size() == 1,
            "{}: a folder needs one CSV file with 'train' in its name and one with 'test', each "
            "with its labels, but has {}; or give --data one file",
            request.path.string(),
            found.empty() ? "none for training" : some_names({found.begin(), found.end()}));
    return found[0];
  };
  const PartKind train = files.contains(PartKind::train) ? PartKind::train : PartKind::whole;
  const PartKind test = files.contains(PartKind::test) ? PartKind::test : PartKind::validation;
  DataParts parts;
  if (!request.test_only || !files.contains(test)) parts.train = read(only(train));
  if (files.contains(test)) parts.test = read(only(test));
  return parts;
}

void require_usable_values(const Network& network, const DataPart& part) {
  for (size_t i = 0; i < network.fields.size(); ++i) {
    const Field& field = network.fields[i];
    const IdxArray& array = part.split.fields[i];
    for (int64_t at = 0, count = element_count(array.shape); at < count; ++at) {
      const double value = array[at];
      if (std::isnan(value) || std::abs(value) > std::numeric_limits<float>::max()) {
        fail("{}: {} is no finite f32 number; fill it in, or leave out the example",
             part.place(i, at), value);
      }
      if (i != labels_field && !field.holds(value)) {
        fail("{}: {} is not one of the whole numbers from 0 to {} that '{}' takes",
             part.place(i, at), value, field.below - 1, field.name);
      }
    }
  }
}

}  // namespace

PartKind part_named(std::string_view name, std::vector<std::string>* rest) {
  const auto kind_of_word = [](std::string_view word) {
    if (is_named_one_of(word, "train training")) return PartKind::train;
    if (is_named_one_of(word, "test testing")) return PartKind::test;
    return is_named_one_of(word, "val valid validation dev") ? PartKind::validation
                                                             : PartKind::whole;
  };
  PartKind kind = PartKind::whole;
  for (std::string word : split(folded_name(name), "_-./ ")) {
    PartKind own = kind_of_word(word);
    if (own != PartKind::whole) {
      word.clear();
    } else if (word.size() > 1) {  // as in "Xtrain" and "testY"
      const bool leads = word[0] == 'x' || word[0] == 'y';
      const char letter = leads ? word.front() : word.back();
      if (letter == 'x' || letter == 'y') own = kind_of_word(word.substr(leads, word.size() - 1));
      if (own != PartKind::whole) word = letter;
    }
    if (own != PartKind::whole) kind = own;
    if (rest && !word.empty()) rest->push_back(word);
  }
  return kind;
}

Dataset open_data(const Network& network, const DataRequest& request, const DataChoices& choices) {
  const DataFormat format = format_of_data(network, request.path);
  require(choices.label_columns.empty() || format == DataFormat::csv ||
              !(request.path.empty() || fs::exists(request.path)),
          "--label names a column, but --data is no CSV file");
  if (format == DataFormat::idx) return load_dataset(network, request);
  Dataset data{.source = request.path.string()};
  if (choices.saved) {
    require(choices.saved->fits(network),
            "the saved model was trained on other features or labels than {} takes", network.name);
    data.preparation = *choices.saved;
  }
  DataParts parts = format == DataFormat::csv ? read_csv_parts(network, request, choices, data)
                                              : read_array_parts(network, request, data);
  std::vector<DataPart*> present;
  if (parts.train) present.push_back(&*parts.train);
  if (parts.test) present.push_back(&*parts.test);
  for (const DataPart* part : present) require_usable_values(network, *part);
  if (!is_regression(network)) number_classes(network, present, choices.saved != nullptr, data);
  if (parts.test) {
    data.test = std::move(parts.test->split);
    if (parts.train) data.train = std::move(parts.train->split);
    if (request.test_only) leave_out_seen(data);
    data.preparation.split_digest.clear();
    data.preparation.seen.clear();
  } else if (parts.train) {
    hold_out(std::move(parts.train->split), request.test_only, data);
  }
  data.limit_and_measure(network, request.examples);
  if (!data.preparation.split_digest.empty()) remember_training_examples(data);
  const Field& input = network.fields[input_field];
  if (!choices.saved && data.train.size() > 0 && input.below == 0 && !parts.one_scale) {
    const FeatureLayout layout(input);
    data.preparation.features = moments_by_feature(data.train.fields[input_field], layout.count,
                                                   layout.is_image ? layout.elements : 1);
  }
  return data;
}

}  // namespace lockstep
