#include "engine/io/unicode.hpp"
#include "engine/tests/support.hpp"
#include "engine/train/dataset.hpp"

namespace lockstep {
namespace {

using namespace std::string_literals;

TEST(Text, ReadsAlikeHoweverItWasSaved) {
  const Scratch scratch;
  for (const std::string& bytes :
       {"é€\nb\n"s, "\xEF\xBB\xBFé€\r\nb\r\n"s, "é€\rb\r"s, "\xE9\x80\nb\n"s, "\xE9€\nb\n"s,
        "\xFF\xFE\xE9\0\xAC\x20\r\0\n\0b\0\n\0"s, "\xFE\xFF\0\xE9\x20\xAC\0\n\0b\0\n"s}) {
    EXPECT_EQ(to_utf8(read_text(scratch.write("text", bytes))), "é€\nb\n");
  }
}

TEST(Text, WhatIsNotTextIsRefused) {
  const Scratch scratch;
  const auto error = [&](const std::string& bytes) {
    return error_of([&] { read_text(scratch.write("text", bytes)); });
  };
  EXPECT_THAT(error("a\0b\0"s), HasSubstr("zero bytes"));
  EXPECT_THAT(error("\x1F\x8B\x08"), HasSubstr("gzipped"));
  EXPECT_THAT(error("\xFF\xFEx\0y"s), HasSubstr("offset 4: it starts as UTF-16LE"));
}

TEST(Text, WindowsAreLabelledWithTheNextCharactersAndRareOnesShareAToken) {
  const Network network = parse_network("net", R"(input = { shape = [3], below = 3 }
labels = [3]
classes = 3
data = "text"
optimizer = { type = "sgd", learning_rate = 1 }
layer = [{ type = "embedding", features = 3 }, { type = "cross_entropy" }])",
                                        "net.toml");
  const Scratch scratch;
  const Dataset data = load_dataset(network, {scratch.write("text", "жaжbaжcжaжa")});
  EXPECT_EQ(to_utf8(data.alphabet), "жa\uFFFD");
  Batch batch = network.make_batch(2);
  data.copy_examples(data.train, in_order(2), batch);
  EXPECT_THAT(batch[input_field].values, testing::ElementsAre(0, 1, 0, 2, 1, 0));
  EXPECT_THAT(batch[labels_field].values, testing::ElementsAre(1, 0, 2, 1, 0, 2));
  EXPECT_EQ(data.test.size(), 1);
  EXPECT_THAT(error_of([&] { load_dataset(network, {scratch.write("text", "short")}); }),
              HasSubstr("it has 5 characters, but net needs at least 8"));
}

}  // namespace
}  // namespace lockstep
