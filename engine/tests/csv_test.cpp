#include "engine/base/csv.hpp"

#include <cmath>

#include "engine/tests/support.hpp"

namespace lockstep {
namespace {

using CsvCells = std::vector<std::string>;

TEST(Csv, RowsKeepTheirLinesWhateverEndsThem) {
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    const Csv csv = parse_csv(fmt::format("\xEF\xBB\xBF"
                                          "a, \"b,\"\"\" {0}{0} {0},{0}\"x{0}y\",{0}\" 1\",2",
                                          end),
                              "f");
    ASSERT_EQ(csv.rows.size(), 3);
    EXPECT_EQ(csv.rows[0].cells, (CsvCells{"a", "b,\""}));
    EXPECT_EQ(csv.rows[1].cells, (CsvCells{"x" + end + "y", ""}));
    EXPECT_EQ(csv.rows[2].cells, (CsvCells{"1", "2"}));
    EXPECT_EQ(csv.rows[1].line, 5);
    EXPECT_EQ(csv.rows[2].line, 7);
  }
  EXPECT_TRUE(parse_csv("", "f").rows.empty());
}

TEST(Csv, TheSeparatorIsFound) {
  for (const auto& [text, last] : {std::pair{"1,5;2,5\n3,5;4,5\n", CsvCells{"3,5", "4,5"}},
                                   {"Sales, 2024\na\tb\tc\n\t\t2\n", {"", "", "2"}},
                                   {"a;b,c\n1,2\n", {"1", "2"}},
                                   {"\"a\";\"b\"\n\"1,5\";\"2\"\n", {"1,5", "2"}},
                                   {"sep=|\na|b\n1,2|3", {"1,2", "3"}},
                                   {"# a b\n1e0 2e0\n3e0 4e0\n", {"3e0", "4e0"}},
                                   {"val loss\n0.5\nno value\n", {"no value"}}}) {
    EXPECT_EQ(parse_csv(text, "f").rows.back().cells, last) << text;
  }
}

TEST(Csv, BadQuotesAndOtherEncodingsAreRefusedWithThePlace) {
  EXPECT_THAT(error_of([] { parse_csv("a,b\n1,\"2\n3,4\n", "f"); }), HasSubstr("f:2: a quote"));
  EXPECT_THAT(error_of([] { parse_csv("a,b\n1,2\n3,4\"\n", "f"); }), HasSubstr("f:3: a quote"));
  EXPECT_THAT(error_of([] { parse_csv("caf\xE9,b", "f"); }), HasSubstr("f: offset 3"));
}

TEST(Csv, ANumberIsReadByTheFilesDecimalMark) {
  const Csv points = parse_csv("a;b\n0.5;1,234\n", "f");
  const Csv commas = parse_csv("a;b\n0,5;1.234\n", "f");
  for (const auto& [point, comma, value] :
       {std::tuple{"1,234", "1.234", 1234.0},
        {"1.234", "1,234", 1.234},
        {"-1,234,567.5", "\u22121\u00A0234\u00A0567,5", -1234567.5},
        {"+1.5E-02", "1,5e-2", 0.015},
        {"1e-400", "0", 0},
        {"inf", "1e400", HUGE_VAL}}) {
    EXPECT_EQ(points.number(point), value) << point;
    EXPECT_EQ(commas.number(comma), value) << comma;
  }
  EXPECT_TRUE(std::isnan(points.number("NaN").value_or(0)));
  for (const char* cell :
       {"", "-", "+-1", "n/a", "0,123", "12,5", "1234,567", "1.2.3", "5-", "5%"}) {
    EXPECT_EQ(points.number(cell), std::nullopt) << cell;
  }
  EXPECT_EQ(commas.number("12.5"), std::nullopt);
  EXPECT_THAT(commas.why_no_number("12.5"), HasSubstr("decimal commas"));
}

TEST(Csv, AnAmbiguousNumberIsNotGuessed) {
  const Csv csv = parse_csv("a;b\n1,234;1.234\n", "f");
  EXPECT_EQ(csv.number("1,234"), std::nullopt);
  EXPECT_EQ(csv.number("1.234"), std::nullopt);
  EXPECT_THAT(csv.why_no_number("1,234"), HasSubstr("may be 1234 or 1.234"));
  EXPECT_EQ(parse_csv("a,b\n1,1.234\n", "f").number("1.234"), 1.234);
  EXPECT_EQ(parse_csv("a;b\n1;1.234e5\n", "f").number("1.234e5"), 123400);
}

}  // namespace
}  // namespace lockstep
