#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "engine/graph/network.hpp"
#include "engine/io/idx.hpp"

namespace lockstep {

/// Whether its labels are real numbers, and not classes.
inline bool is_regression(const Network& network) { return network.classes == 0; }

/// A network may take each example flat, and sizes of 1 do not matter. Other shapes must agree.
bool shape_fits(Shape example, Shape field);

/// An array for each of the network's fields, with the examples along its first axis.
struct Split {
  std::vector<IdxArray> fields;

  int64_t size() const { return fields.empty() ? 0 : fields[0].shape[0]; }
};

/// Keeps at most `count`, unless that is 0. They are `spaced` evenly, since a file may be sorted by
/// label, or else the first, since text must stay in one piece.
void keep_examples(Split& split, int64_t count, bool spaced);

/// The mean and deviation of all the elements of some examples' inputs.
struct Moments {
  double mean = 0;
  double deviation = 0;

  bool operator==(const Moments&) const = default;
};

std::string to_string(const Moments& moments);

Moments moments_of(const Split& split);
/// Whether `found`, over this many examples, is further from `expected` than another sample of the
/// same data would be.
bool is_far_from(const Moments& expected, const Moments& found, int64_t examples);

/// Those of each of `count` features, which take turns in runs of `run` elements.
std::vector<Moments> moments_by_feature(const IdxArray& array, int64_t count, int64_t run);

/// How the examples of a file become what the network takes. A checkpoint keeps it, so that other
/// files are read alike. What does not apply is empty.
struct Preparation {
  /// If there are any, these standardise each feature of the input, in place of one `scaling`.
  std::vector<Moments> features;
  std::vector<Moments> targets;  ///< In regression, these standardise each of an example's labels.
  std::vector<std::string> columns;  ///< Of a CSV file, for the input.
  std::vector<std::string> label_columns;
  std::vector<std::string> class_names;  ///< Unless the labels are the classes' numbers.
  /// If one file was split for training and testing, a digest of its labels, to know it again.
  std::string split_digest;
  std::vector<uint32_t> seen;  ///< And a hash of each of its training examples, in order of size.

  bool fits(const Network& network) const;
};

struct Dataset {
  std::string source;  ///< For messages.
  Split train;
  Split test;
  /// An input of floats is standardised by these: normally the training examples' own.
  Moments scaling;
  /// For text, the character that each token stands for.
  std::u32string alphabet;
  Preparation preparation;
  std::vector<std::string> notes;     ///< For the user: what was made of a file.
  std::vector<std::string> warnings;  ///< What had to be guessed.
  bool test_was_seen = false;         ///< The saved model was trained on every test example.

  /// Keeps at most `examples` in each split, unless that is 0, and takes the scaling of the whole
  /// input and of any targets from the training examples that are left.
  void limit_and_measure(const Network& network, int64_t examples);
  /// Fills the first rows of `batch` with these examples, standardised.
  void copy_examples(const Split& split, std::span<const int64_t> indices, Batch& batch) const;
};

/// 0, 1, ... count - 1
std::vector<int64_t> in_order(int64_t count);

struct DataRequest {
  /// A folder of IDX files, or a text file. If it is empty, the data that the network's file names.
  std::filesystem::path path;
  uint32_t seed = 0;
  bool test_only = false;  ///< The training examples may be left out.
  /// A saved model's. If it is empty, the text's commonest characters.
  std::u32string alphabet;
  /// If not 0, the most training examples to keep, and the most test examples.
  int64_t examples = 0;
};

/// Throws InputError if the data is unreadable or does not fit the network.
Dataset load_dataset(const Network& network, const DataRequest& request);

/// Examples that are given as each field's elements. Throws InputError if they do not fit.
Split split_of(const Network& network, std::vector<std::vector<float>> fields);

}  // namespace lockstep
