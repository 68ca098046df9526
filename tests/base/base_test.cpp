#include <fcntl.h>
#include <seccomp.h>

#include <thread>

#include "base/hash.h"
#include "base/host.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/line_follower.h"
#include "base/system_text.h"
#include "base/text.h"
#include "support/support.h"

namespace scoria {
namespace {

using testing::HasSubstr;

void put(const Path& path, std::string_view contents) {
  make_directories(path.parent_path());
  write_file(path, contents, false);
}

TEST(AtomicFile, LeavesTheOldFileAndNothingElseUnlessCommitted) {
  const TemporaryDirectory folder;
  write_file(folder / "a", "old");
  AtomicFile(folder / "a").write("new");
  EXPECT_EQ(read_file(folder / "a"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(AtomicFile, HasNoNameThatAKillCouldLeave) {
  const TemporaryDirectory folder;
  if (Descriptor(::open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600)).get() < 0)
    GTEST_SKIP() << "this file system has no unnamed files";
  AtomicFile file(folder / "a");
  file.write("whole");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  file.commit();
  EXPECT_THAT(std::vector<Path>(std::filesystem::directory_iterator(folder.path()), {}),
              testing::ElementsAre(folder / "a"));
}

// As on NFS. It lasts as long as the thread.
void refuse_unnamed_files() {
  auto* filter = seccomp_init(SCMP_ACT_ALLOW);
  const scmp_arg_cmp is_unnamed{2, SCMP_CMP_MASKED_EQ, O_TMPFILE, O_TMPFILE};
  EXPECT_EQ(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), SCMP_SYS(openat), 1, &is_unnamed), 0);
  EXPECT_EQ(seccomp_load(filter), 0);
  seccomp_release(filter);
}

TEST(AtomicFile, OnNfsTakesOverWhatAKilledWriterLeftButNotWhatALiveOneHolds) {
  const TemporaryDirectory folder;
  std::jthread([&] {
    refuse_unnamed_files();
    Path temporary;
    {
      AtomicFile first(folder / "a");
      ASSERT_FALSE(std::filesystem::is_empty(folder.path()));
      temporary = *std::filesystem::directory_iterator(folder.path());
      first.write("first");
      write_file(folder / "a", "second");
      first.commit();
    }
    EXPECT_EQ(read_file(folder / "a"), "first");
    append_to_file(temporary, "what a killed writer left");
    write_file(folder / "a", "third");
    EXPECT_EQ(read_file(folder / "a"), "third");
    EXPECT_FALSE(std::filesystem::exists(temporary));
  }).join();
}

TEST(TemporaryDirectory, RemovesThoseThatWereAbandonedAndNoOthers) {
  namespace fs = std::filesystem;
  const TemporaryDirectory parent, in_use(parent.path());
  const std::string stem = in_use.path().string().substr(0, in_use.path().string().size() - 6);
  const Path abandoned = stem + "killed", just_made = stem + "recent", of_the_user = parent / "scoria-results";
  for (const Path& folder : {abandoned, just_made, of_the_user}) put(folder / "file", "");
  for (const Path& folder : {abandoned, of_the_user, in_use.path()})
    fs::last_write_time(folder, fs::file_time_type::clock::now() - std::chrono::hours(1));
  const TemporaryDirectory next(parent.path());
  EXPECT_FALSE(fs::exists(abandoned));
  for (const Path& folder : {just_made, of_the_user, in_use.path()}) EXPECT_TRUE(fs::exists(folder)) << folder;
}

TEST(Json, ANumberThatItsIntegerCannotHoldIsRefused) {
  EXPECT_EQ(parse_json("-2147483648").get<int32_t>(), INT32_MIN);
  EXPECT_EQ(parse_json("2147483647.0").get<int32_t>(), INT32_MAX);
  EXPECT_EQ(parse_json("18446744073709551615").get<uint64_t>(), UINT64_MAX);
  for (const char* text : {"2147483648", "-2147483649", "2147483648.0", "-1e30"})
    EXPECT_THROW(parse_json(text).get<int32_t>(), Json::out_of_range) << text;
  for (const char* text : {"9223372036854775808", "9223372036854775808.0"})
    EXPECT_THROW(parse_sorted_json(text).get<int64_t>(), Json::out_of_range) << text;
  EXPECT_THROW(parse_json("[1, -1]").get<std::vector<size_t>>(), Json::out_of_range);
  EXPECT_THROW(parse_json(R"({"mark": 300})").value("mark", '.'), Json::out_of_range);
}

TEST(Json, IsLimitedInDepthButNotByWhatItsStringsHold) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(try_parse_json(nested(kDeepestJson)).is_array());
  EXPECT_TRUE(try_parse_json(nested(kDeepestJson + 1)).is_discarded());
  EXPECT_EQ(parse_json("\"\\\"" + nested(100) + "\""), "\"" + nested(100));
  SortedJson wide;
  for (size_t key = 0; key <= kMostOrderedKeys; ++key) wide[std::to_string(key)] = key;
  EXPECT_THROW(parse_json(wide.dump()), Json::parse_error);
  EXPECT_EQ(parse_sorted_json(wide.dump()), wide);
}

TEST(AtomicFile, OverwritesAHeader) {
  const TemporaryDirectory folder;
  AtomicFile file(folder / "a");
  file.write("....body");
  file.overwrite(0, "head");
  file.write("!");
  file.commit();
  EXPECT_EQ(MappedFile(folder / "a").bytes(), "headbody!");
}

TEST(Files, ErrorsNameThePathAndTheCause) {
  const TemporaryDirectory folder;
  EXPECT_THAT(error_of([&] { read_file(folder / "gone"); }), HasSubstr("gone: cannot read: No such file"));
  EXPECT_THAT(error_of([&] { write_file(folder / "no/a", ""); }), HasSubstr("no/a: cannot write: No such file"));
}

TEST(LineFollower, GivesEachLineOnceItIsFinished) {
  const TemporaryDirectory folder;
  LineFollower lines(folder / "log", "\n\r");
  EXPECT_EQ(lines.next(), std::nullopt);
  append_to_file(folder / "log", "one\r\ntw");
  EXPECT_EQ(lines.next(), "one");
  EXPECT_EQ(lines.next(), "");
  EXPECT_EQ(lines.next(), std::nullopt);
  const std::string longest(LineFollower::kLongestLine, 'x');
  append_to_file(folder / "log", "o\n" + longest + "rest");
  EXPECT_EQ(lines.next(), "two");
  EXPECT_TRUE(lines.next() == longest);
  EXPECT_EQ(lines.next(), std::nullopt);
  EXPECT_EQ(lines.unfinished(), "rest");
}

TEST(SystemFields, AreTheLinesWithOneNumber) {
  const TemporaryDirectory folder;
  put(folder / "status", "Name:\tscoria\nVmHWM:\t    12 kB\nUid:\t1\t1\nanon 7\n");
  EXPECT_EQ(system_fields(folder / "status"), (std::map<std::string, uint64_t>{{"VmHWM", 12}, {"anon", 7}}));
}

TEST(FileLock, ExcludesOthersUntilReleased) {
  const TemporaryDirectory folder;
  {
    const FileLock first(folder / "lock");
    EXPECT_FALSE(FileLock(folder / "lock", FileLock::Mode::try_once).held());
  }
  EXPECT_TRUE(FileLock(folder / "lock", FileLock::Mode::try_once).held());
}

TEST(Digest, DoesNotDependOnThePieces) {
  Digest pieces;
  pieces.add("ab");
  pieces.add("c");
  EXPECT_EQ(pieces.finish(), digest("abc"));
  EXPECT_NE(digest("abd"), digest("abc"));
}

TEST(Text, FormatsNumbersAndSuggestsNames) {
  EXPECT_EQ(with_commas(-1234567), "-1,234,567");
  EXPECT_EQ(format_bytes(1572864), "1.5 MB");
  EXPECT_EQ(closest_match("detph", {"width", "depth"}), "depth");
  EXPECT_EQ(closest_match("colour", {"width", "depth"}), "");
  EXPECT_EQ(closest_match("depthxx", {"width", "depth"}), "depth");
  // Comparing each of these would take hours.
  EXPECT_EQ(closest_match(std::string(30 << 20, 'a'), std::vector<std::string>(10'000, std::string(40, 'a'))), "");
}

TEST(Host, ObeysTheLimitsOfAnAncestorCgroup) {
  const TemporaryDirectory root;
  put(root / "proc/self/cgroup", "0::/pod/job\n");
  put(root / "proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  put(root / "sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(available_memory(root.path()), 8000 * 1024);
  put(root / "sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  put(root / "sys/fs/cgroup/pod/memory.max", "5000\n");
  put(root / "sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3000\n");
  EXPECT_EQ(usable_cpus(root.path()), 1);
  EXPECT_EQ(available_memory(root.path()), 4000);
}

TEST(Host, ObeysVersionOneCgroups) {
  const TemporaryDirectory root;
  put(root / "proc/self/cgroup", "4:memory:/\n3:cpu,cpuacct:/\n");
  put(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  put(root / "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  put(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(usable_cpus(root.path()), 1);
  EXPECT_EQ(available_memory(root.path()), 7000);
}

}  // namespace
}  // namespace scoria
