// Help, and the suggestions for mistyped names.

#include <iterator>

#include "harness/cli/parser.hpp"
#include "harness/tests/support.hpp"

namespace lockstep {
namespace {

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

TEST(Usage, EveryCommandsHelpHasAnExampleThatParses) {
  for (const cli::Command& command : registered<cli::Command>()) {
    const Outcome help = lockstep({command.name, "--help"});
    EXPECT_EQ(help.exit, 0);
    EXPECT_THAT(help.out, HasSubstr("Example: " + command.example));
    EXPECT_EQ(lockstep({"help", command.name}).out, help.out);
    EXPECT_THAT(lockstep({"--help"}).out, HasSubstr(command.summary));

    std::ostringstream ignored;
    cli::Console console(ignored, ignored);
    const std::vector<std::string> words = words_of(command.example);
    const auto invocation = cli::parse({words.begin() + 1, words.end()}, console);
    EXPECT_EQ(invocation.value_or(cli::Invocation{}).command, command.name);
  }
}

TEST(Usage, EveryCommandSuggestsTheNearestFlag) {
  for (const cli::Command& command : registered<cli::Command>()) {
    const Outcome outcome = lockstep({command.name, "--thraeds", "2"});
    EXPECT_EQ(outcome.exit, 2) << command.name;
    EXPECT_THAT(outcome.err, HasSubstr("'--thraeds'; did you mean '--threads'?")) << command.name;
  }
}

TEST(Usage, AMistypedFlagLeavesNoEarlierPassAndSpoilsNothingElse) {
  const Scratch scratch;
  const std::string json = scratch / "r.json";
  const std::string xml = scratch / "r.xml";
  const auto check = [&](const char* flag, const std::string& file) {
    return lockstep({"check", "relu/small", flag, "cpu", "--json", file, "--junit=" + xml}).exit;
  };
  ASSERT_EQ(check("--backend", json), 0);
  EXPECT_EQ(lockstep({"merge", json, "--json", json}).exit, 2);
  EXPECT_THAT(read_file(json), HasSubstr(R"("verdict": "pass")"));
  EXPECT_EQ(check("--backnd", json), 2);
  EXPECT_THAT(read_file(json), HasSubstr(R"("verdict": "error")"));
  EXPECT_THAT(read_file(xml), HasSubstr(R"(errors="1")"));
  const std::string notes = scratch.write("notes.json", "[1]");
  EXPECT_EQ(check("--backnd", notes), 2);
  EXPECT_EQ(read_file(notes), "[1]");
}

TEST(Usage, ANameCannotReorderTheLineThatShowsIt) {
  const std::string reversing{'a', char(0xE2), char(0x80), char(0xAE), 'b'};
  EXPECT_THAT(lockstep({"train", reversing}).err, HasSubstr("a\\u202eb"));
}

TEST(Usage, AMistypedNameSuggestsTheNearest) {
  for (const auto& [line, meant] : std::map<std::string, std::string>{
           {"mrege", "merge"},
           {"--verison", "--version"},
           {"check --bakend=cpu", "--backend"},
           {"check -suite full", "--suite"},
           {"gate --min-slow 0.1", "--min-slowdown"},
           {"check --suite ful", "full"},
           {"check --dtype bf61", "bf16"},
           {"check --op relu --require opncl", "opencl"},
           {"fuzz sofmax", "softmax"},
           {"fuzz relu --backend cpu --kernel cpu/smid", "cpu/simd"},
           {"train xor --backend cppu", "cpu"},
           {"train xor --backend cdua", "cuda"},
           {"train mpl", "mlp"},
           {"util lenett", "lenet"},
           {"golden verfy", "verify"},
           {"bench train_stp --list --backend cpu", "train_step"},
           {"gate --base HEAD --only sped", "speed"},
           {"bisect --good a --bad b --run true --worse hihger", "higher"}}) {
    const Outcome outcome = lockstep(words_of(line));
    EXPECT_GE(outcome.exit, 2) << line;
    EXPECT_THAT(outcome.err, HasSubstr("did you mean '" + meant + "'?")) << line;
  }
}

}  // namespace
}  // namespace lockstep
