// Examples from named arrays, such as Keras's x_train, y_train, x_test and y_test.

#include <algorithm>
#include <map>

#include "engine/base/text.hpp"
#include "harness/data/names.hpp"
#include "harness/data/parts.hpp"
#include "harness/tensors/blocks.hpp"
#include "harness/tensors/formats.hpp"

namespace lockstep {
namespace {

/// Numbers, or else words or something that cannot be read.
struct NamedArray {
  std::string name;
  std::string role;  ///< Its own name, without its folder and its part's words.
  const DumpTensor* tensor = nullptr;
  const SkippedEntry* skipped = nullptr;
};

std::map<PartKind, std::vector<NamedArray>> arrays_by_part(const Dump& dump) {
  std::map<PartKind, std::vector<NamedArray>> parts;
  const auto add = [&](NamedArray array) {
    std::vector<std::string> words;
    part_named(array.name.substr(array.name.rfind('/') + 1), &words);
    std::erase(words, "set");
    array.role = join(words, "_");
    parts[part_named(array.name)].push_back(array);
  };
  for (const DumpTensor& tensor : dump.tensors) add({.name = tensor.name, .tensor = &tensor});
  for (const SkippedEntry& entry : dump.skipped) {
    if (entry.open) add({.name = entry.name, .skipped = &entry});
  }
  return parts;
}

bool has_name_for(const NamedArray& array, const Network& network, size_t field) {
  const auto is = [&](const Field& each) {
    return array.role == join(split(folded_name(each.name), "_-."), "_");
  };
  if (field > labels_field || std::ranges::any_of(network.fields, is)) {
    return is(network.fields[field]);
  }
  return is_named_one_of(array.role, field == input_field ? "x xs inputs data features image images"
                                                          : "y ys label target targets");
}

/// By its name, or else as the one of two arrays that is left or has the field's size.
const NamedArray& array_for(const Network& network, size_t field,
                            const std::vector<NamedArray>& arrays, const std::string& file) {
  std::vector<const NamedArray*> found;
  for (const NamedArray& array : arrays) {
    if (has_name_for(array, network, field)) found.push_back(&array);
  }
  if (found.empty() && arrays.size() == 2 && network.fields.size() == 2) {
    const auto fits = [&](const NamedArray& array, size_t place) {
      if (has_name_for(array, network, place)) return true;
      if (!array.tensor) return place == labels_field;
      const Shape& shape = array.tensor->shape;
      return !shape.empty() &&
             array.tensor->count() == shape[0] * element_count(network.fields[place].shape);
    };
    for (size_t i = 0; i < 2; ++i) {
      if (fits(arrays[i], field) && fits(arrays[1 - i], 1 - field) &&
          !has_name_for(arrays[i], network, 1 - field)) {
        found.push_back(&arrays[i]);
      }
    }
  }
  const Field& wanted = network.fields[field];
  const std::string usual = field > labels_field ? wanted.name : std::string(1, "xy"[field]);
  require(
      found.size() == 1,
      "{0}: {1} of {2} is named for '{3}', of shape {4}; name one {5}, or {5}_train and {5}_test",
      file, found.empty() ? "none" : "more than one", some_names(names_of(arrays)), wanted.name,
      to_string(wanted.shape), usual);
  return *found[0];
}

template <class Element>
std::vector<Element> elements_of_array(const DumpTensor& tensor) {
  require_fits_in_memory(tensor.name, {DType::f32, tensor.shape});
  std::vector<Element> elements(tensor.count());
  each_block_of(tensor, [&](const TensorReader&, int64_t first, std::span<const double> values) {
    std::ranges::transform(values, &elements[first], [](double value) { return Element(value); });
  });
  return elements;
}

/// In the smallest type that keeps it.
IdxArray numbers_of_array(const DumpTensor& tensor) {
  if (tensor.type == ElementType::u8 || tensor.type == ElementType::boolean) {
    return {tensor.shape, elements_of_array<uint8_t>(tensor)};
  }
  if (tensor.type == ElementType::f32 || info(tensor.type).bytes < 4) {
    return {tensor.shape, elements_of_array<float>(tensor)};
  }
  return {tensor.shape, elements_of_array<double>(tensor)};
}

/// The reader of dumps ends each string with a zero.
IdxArray words_of_array(const SkippedEntry& entry, const std::string& place,
                        std::vector<std::string>& words) {
  const std::string text = entry.open()->read_string(0, entry.size);
  std::vector<double> positions;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\0', start), text.size());
    positions.push_back(double(words.size()));
    words.push_back(tidy_name(text.substr(start, end - start)));
    require(!words.back().empty(), "{}[{}]: the label is empty", place, words.size() - 1);
    start = end + 1;
  }
  return {{std::ssize(positions)}, positions};
}

void undo_one_hot(IdxArray& labels, const std::string& place) {
  const int64_t classes = labels.shape.back();
  labels.shape.pop_back();
  std::vector<float> numbers(element_count(labels.shape));
  for (int64_t row = 0; row < std::ssize(numbers); ++row) {
    int64_t zeros = 0;
    int64_t ones = 0;
    for (int64_t i = 0; i < classes; ++i) {
      zeros += labels[row * classes + i] == 0;
      if (labels[row * classes + i] == 1 && ++ones == 1) numbers[row] = float(i);
    }
    require(ones == 1 && zeros == classes - 1,
            "{}: it has a value for each class, but row {} is not one 1 among 0s", place, row);
  }
  labels.values = std::move(numbers);
}

bool has_channels_last(const DumpTensor& tensor, const Field& field) {
  const Shape example(tensor.shape.begin() + 1, tensor.shape.end());
  const Shape& wanted = field.shape;
  return wanted.size() == 3 && !shape_fits(example, wanted) &&
         example == Shape{wanted[1], wanted[2], wanted[0]};
}

void move_channels_first(IdxArray& images) {
  const int64_t channels = images.shape[3];
  const int64_t pixels = images.shape[1] * images.shape[2];
  std::visit(
      [&](auto& elements) {
        for (auto image = elements.begin(); image != elements.end(); image += pixels * channels) {
          const std::vector stored(image, image + pixels * channels);
          for (int64_t i = 0; i < pixels * channels; ++i) {
            image[i % channels * pixels + i / channels] = stored[i];
          }
        }
      },
      images.values);
  std::rotate(images.shape.begin() + 1, images.shape.end() - 1, images.shape.end());
}

IdxArray read_field_array(const Network& network, size_t position, const NamedArray& named,
                          const std::string& place, DataPart& part) {
  const Field& field = network.fields[position];
  const bool holds_classes = position == labels_field && !is_regression(network);
  if (named.skipped) {
    const std::string& reason = named.skipped->reason;
    require(reason != formats::pickle_advice,
            "{}: it holds Python objects, which Lockstep never unpickles; save "
            "array.astype(float), or for labels array.astype(str)",
            place);
    require(reason == "text", "{}: it is {}", place, reason);
    require(holds_classes && element_count(field.shape) == 1,
            "{}: it holds text, but '{}' takes numbers", place, field.name);
    return words_of_array(*named.skipped, place, part.label_words);
  }
  const DumpTensor& tensor = *named.tensor;
  require(!tensor.complex, "{}: it holds complex numbers", place);
  require(!tensor.shape.empty() && tensor.count() > 0, "{}: it holds no examples", place);
  const Shape example(tensor.shape.begin() + 1, tensor.shape.end());
  const Shape& wanted = field.shape;
  const bool fits = shape_fits(example, wanted);
  const bool one_hot = holds_classes && !fits && !example.empty() &&
                       example.back() == network.classes &&
                       shape_fits({example.begin(), example.end() - 1}, wanted);
  const bool channels_last = has_channels_last(tensor, field);
  require(fits || one_hot || channels_last, "{}: examples have shape {}, but {} takes {} for '{}'",
          place, to_string(example), network.name, to_string(wanted), field.name);
  IdxArray array = numbers_of_array(tensor);
  if (one_hot) undo_one_hot(array, place);
  if (channels_last) move_channels_first(array);
  return array;
}

DataPart read_array_part(const Network& network, const std::vector<NamedArray>& arrays,
                         Dataset& data) {
  DataPart part;
  std::vector<std::string> names;
  std::vector<Shape> shapes;
  std::vector<bool> channels_last;
  for (size_t field = 0; field < network.fields.size(); ++field) {
    const NamedArray& named = array_for(network, field, arrays, data.source);
    const std::string place = fmt::format("{}: {}", data.source, named.name);
    part.split.fields.push_back(read_field_array(network, field, named, place, part));
    names.push_back(named.name);
    shapes.push_back(part.split.fields.back().shape);
    channels_last.push_back(named.tensor &&
                            has_channels_last(*named.tensor, network.fields[field]));
    require(shapes.back()[0] == part.split.size(), "{}: it has {} examples, but {} has {}", place,
            shapes.back()[0], names[0], part.split.size());
  }
  data.notes.push_back(fmt::format("inputs from '{}', labels from '{}'", names[0], names[1]));
  part.place = [=, file = data.source](size_t field, int64_t element) {
    Shape position = position_of(element, shapes[field]);
    if (channels_last[field]) {
      std::rotate(position.begin() + 1, position.begin() + 2, position.end());
    }
    return fmt::format("{}: {}{}", file, names[field], to_string(position));
  };
  return part;
}

}  // namespace

DataParts read_array_parts(const Network& network, const DataRequest& request, Dataset& data) {
  const Dump dump = open_dump(request.path);
  const std::map<PartKind, std::vector<NamedArray>> arrays = arrays_by_part(dump);
  const PartKind train = arrays.contains(PartKind::train) ? PartKind::train : PartKind::whole;
  const PartKind test = arrays.contains(PartKind::test) ? PartKind::test : PartKind::validation;
  DataParts parts;
  if (!request.test_only || !arrays.contains(test)) {
    require(arrays.contains(train),
            "{}: it has only test examples; name the others x_train and y_train", data.source);
    parts.train = read_array_part(network, arrays.at(train), data);
    parts.one_scale = network.fields[input_field].shape.size() == 1 &&
                      std::ranges::count_if(parts.train->split.fields[input_field].shape,
                                            [](int64_t size) { return size > 1; }) > 2;
  }
  if (arrays.contains(test)) parts.test = read_array_part(network, arrays.at(test), data);
  return parts;
}

}  // namespace lockstep
