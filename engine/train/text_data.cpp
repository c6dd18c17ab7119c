#include <algorithm>
#include <array>
#include <map>

#include "engine/base/hash.hpp"
#include "engine/core/random.hpp"
#include "engine/io/unicode.hpp"
#include "engine/train/sources.hpp"

namespace lockstep {
namespace {

/// Sentences whose verb agrees with their subject, and whose end repeats its start.
std::u32string generated_text(uint32_t seed) {
  static constexpr std::array colours{"red", "green", "blue", "yellow", "black", "white"};
  static constexpr std::array animals{"cat", "dog", "owl", "horse", "rabbit", "goat", "duck"};
  static constexpr std::array verbs{"see", "follow", "like", "find", "help"};
  static constexpr std::array counts{"One", "Two", "Three", "Four"};
  Random random(seed, stream_named("text"));
  const auto pick = [&](const auto& words) { return words[random.below(std::ssize(words))]; };
  std::string text;
  while (text.size() < 120000) {
    const std::string_view count = pick(counts);
    const char* colour = pick(colours);
    const char* subject = pick(animals);
    const char* verb = pick(verbs);
    const bool one = count == "One";
    text += fmt::format("{} {} {}{} {}{} the {} {}.\n", count, colour, subject, one ? "" : "s",
                        verb, one ? "s" : "", colour, pick(animals));
  }
  return {text.begin(), text.end()};
}

/// The commonest first. If they are too many, the last token is left to stand for all the others.
std::u32string alphabet_of(std::u32string_view text, size_t tokens) {
  std::map<char32_t, int64_t> counts;
  for (const char32_t character : text) ++counts[character];
  std::u32string alphabet;
  for (const auto& entry : counts) alphabet += entry.first;
  std::ranges::stable_sort(alphabet, std::greater(), [&](char32_t c) { return counts[c]; });
  return alphabet.size() <= tokens ? alphabet
                                   : alphabet.substr(0, tokens - 1) + replacement_character;
}

Split windows_of(const Network& network, std::u32string_view text, const std::u32string& alphabet) {
  std::map<char32_t, size_t> tokens;
  for (size_t i = 0; i < alphabet.size(); ++i) tokens[alphabet[i]] = i;
  const size_t steps = network.fields[input_field].shape[0];
  std::vector<float> all((text.size() - 1) / steps * steps + 1);
  for (size_t i = 0; i < all.size(); ++i) {
    const auto found = tokens.find(text[i]);
    all[i] = float(found == tokens.end() ? network.classes - 1 : found->second);
  }
  return split_of(network, {{all.begin(), all.end() - 1}, {all.begin() + 1, all.end()}});
}

}  // namespace

Dataset text_dataset(const Network& network, const DataRequest& request) {
  const Field& input = network.fields[input_field];
  if (network.fields.size() > 2 || input.shape.size() != 1 || input.below != network.classes ||
      network.fields[labels_field].shape != input.shape) {
    network.file.at("data").reject(
        "text needs input = { shape = [STEPS], below = CLASSES }, labels = [STEPS], and no other "
        "fields");
  }
  const bool generated = request.path.empty();
  Dataset data{.source = generated ? "seeded sentences" : request.path.string()};
  require(!std::filesystem::is_directory(request.path),
          "{}: this is a folder, but {} trains on one text file", data.source, network.name);
  const std::u32string text = generated ? generated_text(request.seed) : read_text(request.path);
  const size_t window = input.shape[0] + 1;
  require(text.size() >= 2 * window, "{}: the text has {} characters, but {} needs at least {}",
          data.source, text.size(), network.name, 2 * window);

  const std::u32string_view whole = text;
  const size_t cut = text.size() - std::max(window, text.size() / 10);
  data.alphabet = request.alphabet.empty() ? alphabet_of(text, network.classes) : request.alphabet;
  data.train = windows_of(network, whole.substr(0, cut), data.alphabet);
  data.test = windows_of(network, whole.substr(cut), data.alphabet);
  return data;
}

}  // namespace lockstep
