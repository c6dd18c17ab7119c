// The records are built here bit by bit, so that they share no code with their reader.

#include <bit>

#include "bisect/tests/metric_support.hpp"

namespace lockstep::bisect {
namespace {

using TensorBoard = Metrics;

template <class Number>
std::string raw_bytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string wire_varint(uint64_t number) {
  std::string bytes;
  for (; number > 127; number >>= 7) bytes += char(number | 128);
  return bytes + char(number);
}

std::string wire_number(int field, uint64_t number) {
  return wire_varint(field << 3) + wire_varint(number);
}

std::string wire_part(int field, const std::string& bytes) {
  return wire_varint(field << 3 | 2) + wire_varint(bytes.size()) + bytes;
}

std::string with_crc(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= uint8_t(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
  }
  return bytes + raw_bytes(std::rotr(~crc, 15) + 0xa282ead8);
}

std::string summary_record(const std::string& tag, int step, const std::string& value) {
  const std::string event = "\x09" + raw_bytes(1e9 + step) + wire_number(2, step) +
                            wire_part(5, wire_part(1, wire_part(1, tag) + value));
  return with_crc(raw_bytes(uint64_t(event.size()))) + with_crc(event);
}

std::string scalar_records(const std::string& tag, const std::map<int, float>& points) {
  std::string records;
  for (const auto& [step, value] : points) {
    records += summary_record(tag, step, "\x15" + raw_bytes(value));
  }
  return records;
}

TEST_F(TensorBoard, ReadsOnlyTheFilesAndRecordsOfThisRun) {
  const std::string metric = "tensorboard:runs#train/loss";
  const std::string first = scalar_records("train/loss", {{0, 4}, {300, 0}});
  const std::string second = scalar_records("train/loss", {{400, 2}, {500, 1}});
  EXPECT_EQ(points(metric, writing("runs/mon/events.out.tfevents.1", first)), "0:4 300:0");
  EXPECT_EQ(points(metric, writing("runs/mon/events.out.tfevents.2", second)), "400:2 500:1");
  EXPECT_EQ(points(metric, "cd runs/mon; cat *.1 >>events.out.tfevents.2"), "0:4 300:0");
  EXPECT_EQ(problem(metric, "touch runs/mon/*"), "the run did not write an event file in runs");
  EXPECT_EQ(points("tensorboard:runs/*#train/loss", writing("runs/tue/tfevents.9", first) +
                                                        writing("runs/tue/tfevents.10", second) +
                                                        writing("runs/hparams.yaml", "a: 1")),
            "0:4 300:0 400:2 500:1");
  EXPECT_EQ(points("tensorboard:log#train/loss", writing("log", first)), "0:4 300:0");
  EXPECT_THAT(problem("tensorboard:log#loss", writing("log", first)), HasSubstr("'train/loss'"));
}

TEST_F(TensorBoard, ReadsScalarTensorsOfEachType) {
  const auto tensor = [&](int dtype, const std::string& fields) {
    const std::string value = wire_part(8, wire_number(1, dtype) + fields);
    return read("tensorboard:log#a", writing("log", summary_record("a", 1, value)));
  };
  EXPECT_EQ(tensor(1, wire_part(5, raw_bytes(1.5F))).value, 1.5);
  EXPECT_EQ(tensor(1, wire_part(4, raw_bytes(2.5F))).value, 2.5);
  EXPECT_EQ(tensor(2, wire_part(6, raw_bytes(0.1))).value, 0.1);
  EXPECT_EQ(tensor(3, wire_part(7, wire_varint(-7))).value, -7);
  EXPECT_EQ(tensor(9, wire_number(10, 1ULL << 40)).value, 0x1p40);
  EXPECT_EQ(tensor(14, wire_part(4, raw_bytes(uint16_t(0x4040)))).value, 3);
  EXPECT_EQ(tensor(19, wire_part(13, wire_varint(0xbe00))).value, -1.5);
  EXPECT_EQ(tensor(19, wire_part(13, wire_varint(1))).value, 0x1p-24);
  EXPECT_THAT(tensor(19, wire_part(13, wire_varint(0x7c00))).problem,
              HasSubstr("infinite at step 1"));
  const std::string three_long = wire_part(2, wire_part(2, wire_number(1, 3)));
  EXPECT_THAT(tensor(1, three_long + wire_part(5, raw_bytes(1.5F))).problem,
              HasSubstr("not a scalar"));
  EXPECT_THAT(tensor(7, wire_part(8, "text")).problem, HasSubstr("not a scalar"));
}

TEST_F(TensorBoard, DoesNotMixTheFoldersOfOneTag) {
  for (const auto& [prefix, name] : {std::pair{"runs/x/", "val/loss"},
                                     {"runs/x/loss_", "loss/val"},
                                     {"runs/x/loss/", "loss/val"}}) {
    const std::string write =
        writing(prefix + std::string("train/tfevents"), scalar_records("loss", {{1, 1}})) +
        writing(prefix + std::string("val/tfevents"), scalar_records("loss", {{1, 2}}));
    EXPECT_THAT(problem("tensorboard:runs#loss", write), HasSubstr(fmt::format("'#{}'", name)));
    EXPECT_EQ(read(fmt::format("tensorboard:runs#{}", name), write).value, 2);
  }
}

TEST_F(TensorBoard, ATornOrDamagedRecordIsNoValue) {
  std::string records = scalar_records("a", {{1, 4}, {2, 3}});
  for (size_t size = records.size() / 2 + 1; size < records.size(); size += 5) {
    EXPECT_THAT(problem("tensorboard:log#a", writing("log", records.substr(0, size))),
                HasSubstr("is cut short"));
    fs::remove(repo.path() / "log");
  }
  records[records.size() - 5] ^= 1;
  EXPECT_THAT(problem("tensorboard:log#a", writing("log", records)),
              HasSubstr("record 2 does not match its checksum"));
}

}  // namespace
}  // namespace lockstep::bisect
