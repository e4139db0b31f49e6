#include "policy/rate.hpp"
#include "support.hpp"

namespace penstock::test {
namespace {

std::string with_limit(const std::string& limit) {
  return "policies:\n  p:\n    limits:\n      l: " + limit + "\n";
}

std::string rate_in(const std::string& file) {
  const config::Config config = must(config::load_text(file, "f"));
  const Rule rule = config.policies->policies.at(0).limits.at(0).base.rule.value_or(Rule{});
  return policy::format_rate(rule) + " " + std::to_string(rule.capacity) + " " +
         std::string(algorithms::definition(rule.algorithm).name);
}

std::string fault_in(const std::string& file) {
  const Result<config::Config> config = config::load_text(file, "f");
  return config ? "no fault" : config.error().message;
}

TEST(PolicyFile, RatesReadAsPeopleWriteThem) {
  for (const char* text :
       {"100/min", "100 / Minute", "100 per minute", "100r/m", "100 req/MIN", "100/60s", "'100/1 min'",
        "100\u00a0/\u00a0min", "100.0/m", "{rate: 100/m, algorithm: Token-Bucket}"}) {
    EXPECT_EQ(rate_in(with_limit(text)), "100/min 100 token_bucket") << text;
  }
  for (const char* text :
       {"5,000/day", "5_000/day", "5 000/24h", "{rate: 5,000/day}", "{burst: 5,000, rate: 5000/d}"}) {
    EXPECT_EQ(rate_in(with_limit(text)), "5,000/d 5000 token_bucket") << text;
  }
  EXPECT_EQ(rate_in(with_limit("0.5/s")), "1/2s 1 token_bucket");
  EXPECT_EQ(rate_in(with_limit("2.5/s")), "5/2s 3 token_bucket");
  EXPECT_EQ(rate_in(with_limit("0.125/s")), "1/8s 1 token_bucket");
  EXPECT_EQ(rate_in(with_limit("{rate: 1,000,000/Month, algorithm: FIXED_WINDOW}")),
            "1,000,000/month@UTC 1000000 fixed_window");
  EXPECT_EQ(rate_in(with_limit("{rate: 9/1d, algorithm: fixed window}")), "9/d 9 fixed_window");
}

TEST(PolicyFile, BadLimitsAreRefusedByNameOnTheirLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"1,5/s", "'1,5' is ambiguous"},
      {"{rate: 1,5/s}", "'1,5' is ambiguous"},
      {"5.000/day", "'5.000' is ambiguous"},
      {"1.250/s", "'1.250' is ambiguous"},
      {"-1/s", "not a number"},
      {"1e3/s", "not a number"},
      {"100", "not a rate"},
      {"", "is empty"},
      {"1000000000001/s", "too large"},
      {"99999999999999999999999/s", "too large"},
      {"1/0s", "out of range"},
      {"1/367d", "out of range"},
      {"1/1.5s", "not a whole number"},
      {"1/0.5ms", "to 1ms at least"},
      {"1/fortnight", "no known unit"},
      {"1/month", "write 30d or 365d"},
      {"0.001/d", "too fine"},
      {"{rate: 0.5/s, algorithm: sliding_log}", "only the buckets"},
      {"{rate: 1/s, burst: 0}", "burst is 0; use 1 or more"},
      {"{rate: 0/s, burst: 1}", "zero rate"},
      {"{rate: 0/s, algorithm: leaky_bucket}", "zero rate"},
      {"{rate: 1/s, queue: 1}", "queue belongs to leaky_bucket"},
      {"{rate: 1/s, algorithm: sliding_log, burst: 1}", "burst belongs to token_bucket"},
      {"{rate: 1/d, burst: 40000}", "over 100 years"},
      {"{rate: 1/s, brust: 2}", "did you mean 'burst'?"},
      {"{rate: 1/s, rate: 2/s}", "key 'rate' is repeated"},
      {"{rate: 1/s, algorithm: gcra}", "use one of: token_bucket"},
      {"{rate: 1/day, timezone: Europe/Berlin}", "timezone has no effect"},
      {"{rate: 1/day, algorithm: fixed_window, timezone: ../../etc/passwd}", "unknown time zone"},
      {"{burst: 5}", "no rate"},
      {"{rate: 1/s, per: IP}", "differs from 'ip' only in case"},
  };
  for (const auto& [limit, cause] : cases) {
    EXPECT_THAT(fault_in(with_limit(limit)),
                testing::AllOf(testing::StartsWith("f:4:"), HasSubstr(cause), HasSubstr("; ")))
        << limit;
  }
}

TEST(PolicyFile, BadSectionsAreRefusedOnTheirLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"polices: {}", "did you mean 'policies'?"},
      {"policies: {}", "repeated, first on line 1"},
      {"routes: [{match: /a, policies: [q]}]", "there is no policy 'q'"},
      {"routes: [{match: PSOT /a, policies: [p]}]", "unknown method 'PSOT'"},
      {"routes: [{match: a/b, policies: [p]}]", "no path that starts with '/'"},
      {"routes: [{match: /a**, policies: [p]}]", "side by side"},
      {"routes: [{match: /a, policies: [p], cost: 0}]", "cost is 0"},
      {"routes: [{match: /a}]", "needs match and policies"},
      {"always: [q]", "there is no policy 'q'"},
      {"headers: [ietf-11, ietf-12]", "keep one"},
      {"client_ip: {trusted_proxies: [10.0.0.0/33]}", "not an address range"},
      {"client_ip: {require_trusted: true}", "list the trusted_proxies"},
      {"store: {url: 'http://h'}", "no known scheme"},
      {"store: {password: hunter,2secret}", "an unknown key follows password"},
      {"store: {timeout: 25}", "no known unit"},
      {"store: {prefix: 'a{b'}", "not a valid prefix"},
      {"store: {url: 'redis://h', snapshot: s}", "belongs to the memory store"},
      {"listen: {api: '0.0.0.0:80'}", "PENSTOCK_API_TOKEN"},
      {"listen: {api: '127.0.0.1:99999'}", "not an address"},
      {"attributes: {ip: {header: X-Ip}}", "built-in attribute 'ip'"},
      {"attributes: {'a b': {}}", "not a valid attribute name"},
      {"\tstore: {}", "not tabs"},
  };
  for (const auto& [line, cause] : cases) {
    EXPECT_THAT(fault_in(with_limit("1/s") + line),
                testing::AllOf(testing::StartsWith("f:5:"), HasSubstr(cause)))
        << line;
  }
}

TEST(PolicyFile, EncodingsAndLineEndingsReadTheSame) {
  const std::string plain = with_limit("7/s");
  std::string crlf;
  std::string cr;
  std::string utf16 = "\xff\xfe";
  for (const char c : plain) {
    crlf += c == '\n' ? "\r\n" : std::string{c};
    cr += c == '\n' ? '\r' : c;
    utf16 += {c, '\0'};
  }
  for (const std::string& file :
       {crlf, cr, utf16, "\xef\xbb\xbf" + crlf, "---\n" + plain + "...\n", "# caf\xe9\n" + plain}) {
    EXPECT_EQ(rate_in(file), "7/s 7 token_bucket");
  }
  EXPECT_THAT(fault_in(plain + "---\n" + plain), HasSubstr("second YAML document"));
  EXPECT_THAT(fault_in(""), HasSubstr("no policies"));
  EXPECT_THAT(fault_in(","), HasSubstr("not YAML"));
}

TEST(PolicyFile, AnchorsAndMergesApplyAndOwnKeysWin) {
  EXPECT_EQ(rate_in("x-a: &a {rate: 1/s, burst: 9}\nx-b: &b {rate: 2/s, burst: 3}\n" +
                    with_limit("{burst: 4, <<: [*a, *b]}")),
            "1/s 4 token_bucket");
}

TEST(PolicyFile, BombsAreRefused) {
  std::string bomb = "x-0: &a0 [x, x, x, x, x, x, x, x, x, x]\n";
  for (int level = 1; level < 12; ++level) {
    bomb += "x-" + std::to_string(level) + ": &a" + std::to_string(level) + " [";
    for (int i = 0; i < 10; ++i) {
      bomb += "*a" + std::to_string(level - 1) + ",";
    }
    bomb += "]\n";
  }
  EXPECT_THAT(fault_in(bomb), HasSubstr("aliases written out"));
  EXPECT_THAT(fault_in(std::string(5000, '[')), HasSubstr("f:1:"));
  EXPECT_THAT(fault_in("a: &a [*a]"), HasSubstr("inside its own anchor"));
}

TEST(PolicyFile, WarnsOfWhatIsSeldomMeant) {
  const auto warnings = [](const std::string& limit) {
    std::vector<std::string> messages;
    for (const config::Advice& advice : must(config::load_text(with_limit(limit), "f")).warnings) {
      messages.push_back(advice.message);
    }
    return messages;
  };
  EXPECT_THAT(warnings("{rate: 1/s, algorithm: fixed_window}"),
              testing::ElementsAre(HasSubstr("fixed window per ip")));
  EXPECT_THAT(warnings("{rate: 10001/h, algorithm: sliding_log}"),
              testing::ElementsAre(HasSubstr("above 10,000")));
  EXPECT_THAT(warnings("{rate: 10000/h, algorithm: sliding_log}"), testing::IsEmpty());
}

TEST(StoreUrl, ReadsEachFormAndNeverShowsThePassword) {
  using store::redis::Location;
  const std::vector<std::pair<std::string, std::string>> cases{
      {"redis://u:p%40ss/@h", "redis://h:6379"},
      {"valkeys://u:p@ss/@[::1]:7/2", "rediss://[::1]:7/2"},
      {"unix://u:p%40ss%2F@/run/r.sock?db=1", "unix:///run/r.sock"},
      {"redis+sentinel://u:p%40ss%2f@a,b:1/main/3", "redis+sentinel://a:26379,b:1/main/3"},
      {"rediss+cluster://u:p%40ss%2f@a:1,b:2", "rediss+cluster://a:1,b:2"},
  };
  for (const auto& [url, shown] : cases) {
    const Location location = must(Location::parse(url));
    EXPECT_EQ(location.to_string(), shown);
    EXPECT_EQ(location.credentials.username + " " + location.credentials.password, "u p@ss/");
  }
  for (const char* url :
       {"redis://u:hunter2", "redis://:hunter2@h/x", "hunter2@h", "redis+cluster://:hunter2@h/1",
        "redis+sentinel://:hunter2@h", "redis://:hunter2@a,b"}) {
    const Result<Location> location = Location::parse(url);
    ASSERT_FALSE(location) << url;
    EXPECT_THAT(location.error().message, testing::Not(HasSubstr("hunter2")));
  }
}

}  // namespace
}  // namespace penstock::test
