// What the program reads from the system that it runs on, or does in the system's place.

#include <map>

#include "base/machine.hpp"
#include "base/wide_text.hpp"
#include "frontends/admin/metrics_page.hpp"
#include "support.hpp"

namespace penstock::test {
namespace {

using namespace std::string_literals;

std::optional<std::size_t> quota_with(const std::string& memberships,
                                      const std::map<std::string, std::string>& cgroup_files) {
  const TempFolder root;
  const auto put = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root / path).parent_path());
    std::ignore = root.write(path, text + "\n");
  };
  put("proc/self/cgroup", memberships);
  for (const auto& [path, text] : cgroup_files) {
    put("sys/fs/cgroup/" + path, text);
  }
  return cpu_quota(root / "");
}

TEST(CpuQuota, RoundsUpToWholeCpus) {
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "10000 100000"}}), 1);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "200000 100000"}}), 2);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "200001 100000"}}), 3);
}

TEST(CpuQuota, IsTheLowestAmongTheAncestors) {
  EXPECT_EQ(quota_with("0::/pods/one:a/app", {{"pods/cpu.max", "800000 100000"},
                                              {"pods/one:a/cpu.max", "300000 100000"},
                                              {"pods/one:a/app/cpu.max", "max 100000"},
                                              {"pods/two/cpu.max", "100000 100000"}}),
            3);
}

TEST(CpuQuota, IsFoundAtTheMountInAVersion1Container) {
  EXPECT_EQ(quota_with("5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/docker/abc",
                       {{"cpu/cpu.cfs_quota_us", "150000"},
                        {"cpu/cpu.cfs_period_us", "100000"},
                        {"cpu/other/cpu.cfs_quota_us", "1000"},
                        {"cpu/other/cpu.cfs_period_us", "100000"}}),
            2);
}

TEST(UsableMemory, IsTheLowestLimitOfEitherVersion) {
  const TempFolder root;
  std::filesystem::create_directories(root / "proc/self");
  std::filesystem::create_directories(root / "sys/fs/cgroup/memory");
  std::filesystem::create_directories(root / "sys/fs/cgroup/pod/app");
  const std::size_t machine = usable_memory(root / "");
  std::ignore = root.write("proc/self/cgroup", "0::/pod/app");
  std::ignore = root.write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  EXPECT_EQ(usable_memory(root / ""), machine);
  std::ignore = root.write("sys/fs/cgroup/pod/memory.max", "67108864\n");
  EXPECT_EQ(usable_memory(root / ""), 67'108'864);
  std::ignore = root.write("proc/self/cgroup", "7:memory:/docker/abc");
  std::ignore = root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "33554432\n");
  EXPECT_EQ(usable_memory(root / ""), 33'554'432);
}

TEST(CpuQuota, IsEmptyWithoutOne) {
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_with("1:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            std::nullopt);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "100000 0"}}), std::nullopt);
  EXPECT_EQ(quota_with("", {}), std::nullopt);
}

TEST(WideText, DecodesTheSameWhenSplitAtAnyByte) {
  // Each is "a", an e with an acute accent, and U+1F600, which UTF-16 writes as a surrogate pair.
  for (const std::string& whole : {"a\0\xe9\0\x3d\xd8\0\xde"s, "\0a\0\xe9\xd8\x3d\xde\0"s,
                                   "a\0\0\0\xe9\0\0\0\0\xf6\x01\0"s, "\0\0\0a\0\0\0\xe9\0\x01\xf6\0"s}) {
    const WideDecoder decode = wide_decoder_for(whole);
    ASSERT_NE(decode, nullptr);
    std::string pending;
    std::string text;
    for (const char byte : whole) {
      pending += byte;
      EXPECT_TRUE(decode(pending, text));
    }
    EXPECT_EQ(text, "a\u00e9\U0001F600");
    EXPECT_EQ(pending, "");
  }
}

TEST(WideText, ReplacesALoneSurrogateAndKeepsWhatFollows) {
  // NOLINTBEGIN(misc-const-correctness): the decoder changes both, through a function pointer.
  std::string encoded = "a\0\x3d\xd8z\0\0\xde!\0"s;
  std::string text;
  // NOLINTEND(misc-const-correctness)
  EXPECT_FALSE(wide_decoder_for(encoded)(encoded, text));
  EXPECT_EQ(text, "a\ufffdz\ufffd!");
}

TEST(TimeZone, IsFoundOnlyByItsName) {
  EXPECT_EQ(TimeZone::find("Europe/Berlin").value_or(TimeZone()).name(), "Europe/Berlin");
  EXPECT_EQ(TimeZone::find("Europe/Berlin"), TimeZone::find("Europe/Berlin"));
  EXPECT_EQ(TimeZone::find("utc"), TimeZone());
  EXPECT_EQ(TimeZone().name(), "UTC");
  for (const char* name :
       {"", "Europe", "Europe//Berlin", "localtime", "/etc/localtime", "../zoneinfo/UTC"}) {
    EXPECT_EQ(TimeZone::find(name), std::nullopt) << name;
  }
}

TEST(MetricsPage, WritesTheTextFormat) {
  server::admin::MetricsPage page;
  page.family("a_total", "A.").add(7, {{"x", "\"\\\n"}, {"y", "z"}});
  page.add_histogram("b", "B.", {.bounds = {2.5e-5, 64}, .counts = {1, 0, 2}, .sum = 300.5});
  EXPECT_EQ(page.text(), R"(# HELP penstock_a_total A.
# TYPE penstock_a_total counter
penstock_a_total{x="\"\\\n",y="z"} 7
# HELP penstock_b B.
# TYPE penstock_b histogram
penstock_b_bucket{le="2.5e-05"} 1
penstock_b_bucket{le="64"} 1
penstock_b_bucket{le="+Inf"} 3
penstock_b_sum 300.5
penstock_b_count 3
)");
}

}  // namespace
}  // namespace penstock::test
