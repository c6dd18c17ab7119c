// What the readers of users' files give to `open_data`.
#pragma once

#include <functional>
#include <optional>

#include "harness/data/open_data.hpp"

namespace lockstep {

/// Examples in the network's shapes, whose values are still unchecked.
struct DataPart {
  Split split;
  /// If the labels are words, they hold positions in this list.
  std::vector<std::string> label_words;
  /// The file, and where in it an element of a field is.
  std::function<std::string(size_t field, int64_t element)> place;
};

struct DataParts {
  std::optional<DataPart> train;  ///< Or all the examples, if there is no test part.
  std::optional<DataPart> test;
  /// The input's elements are of one kind, as pixels are, though the network takes them flat.
  bool one_scale = false;
};

enum class PartKind : uint8_t { whole, train, validation, test };

/// From the words of a name such as "mnist_train.csv" or "X_test". `rest` gets the others.
PartKind part_named(std::string_view name, std::vector<std::string>* rest = nullptr);

/// An .npz file, or any other dump. Adds to the notes of `data`.
DataParts read_array_parts(const Network& network, const DataRequest& request, Dataset& data);

/// Reads the columns that the preparation of `data` names. If that has none it chooses them, and
/// says which there and in the notes.
DataPart read_csv_part(const Network& network, const std::filesystem::path& file,
                       const std::vector<std::string>& label_columns, Dataset& data);

/// Turns the labels into classes' numbers, by the class names of `data` if they are `fixed`, and
/// else by those that it finds and leaves there.
void number_classes(const Network& network, const std::vector<DataPart*>& parts, bool fixed,
                    Dataset& data);

}  // namespace lockstep
