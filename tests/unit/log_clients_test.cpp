// Which word of a combined line is the client.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "replay/logs/batch.hpp"

namespace penstock::replay {
namespace {

// Returns the client of a line that starts with `sender`, then any virtual host and user after a `|` each.
// A line that a limit per ip could not use, although its client field is not `-`, is `unreadable`.
std::string read_sender(std::string_view sender) {
  const FieldMap field_map({}, {{"status", "remote_user"}});
  ClientReader clients(field_map);
  BatchParser parser(field_map, clients, make_combined_format(field_map));
  Batch batch;
  batch.bytes = std::string(sender) + R"( [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5)";
  parser.parse(batch, false);
  const Record& record = batch.records.at(0);
  if (record.kind != Record::Kind::request || !record.text.empty()) {
    return "unreadable";
  }
  return std::string(record.values[client_slot]) + '|' + std::string(record.values[host_slot]) + '|' +
         std::string(record.values[status_slot]);
}

void expect_senders(std::initializer_list<std::pair<std::string_view, std::string_view>> cases) {
  for (const auto& [sender, expected] : cases) {
    EXPECT_EQ(read_sender(sender), expected) << sender;
  }
}

TEST(LogClients, AnAddressMayHaveAnySpellingThatServersUse) {
  expect_senders({
      {"192.0.2.1:4001 - -", "192.0.2.1:4001||"},
      {"[2001:db8::1]:4001 - -", "[2001:db8::1]:4001||"},
      {"2001:db8::1:46532 - -", "2001:db8::1:46532||"},
      {"fe80::1%eth0 - -", "fe80::1%eth0||"},
      {"\"192.0.2.1\" - -", "192.0.2.1||"},
      {"unix: - -", "unix:||"},
      {"unix:/run/web.sock - -", "unix:||"},
      {"@ - -", "unix:||"},
      {"- - -", "||"},
  });
}

TEST(LogClients, TheGuessPassesOverPrivateAndCloudflareHops) {
  expect_senders({
      {"192.0.2.1, 10.0.0.1 - -", "192.0.2.1||"},
      {"192.0.2.1, 162.158.0.1, 10.0.0.1 - -", "192.0.2.1||"},
      {"6.6.6.6, 192.0.2.1 - -", "192.0.2.1||"},
      {"<script>, 192.0.2.1:4001, [fd00::1]:80 - -", "192.0.2.1||"},
      {"10.1.1.1, 10.0.0.1 - -", "10.1.1.1||"},
      {"192.0.2.1 , 10.0.0.1 - -", "192.0.2.1||"},
      {"192.0.2.1 ,10.0.0.1 - -", "192.0.2.1||"},
      {"web-1 | 192.0.2.1  ,  10.0.0.2,  10.0.0.1 - -", "192.0.2.1||"},
      {"192.0.2.1, unknown, 10.0.0.1 - -", "192.0.2.1||"},
      {"unknown, 10.0.0.1 - -", "10.0.0.1||"},
      {"example.org:443 192.0.2.1, 10.0.0.1 - ann", "192.0.2.1|example.org:443|ann"},
      {"Mar  1 12:00:00 192.0.2.9 nginx: 10.1.1.1, 10.0.0.1 - -", "10.1.1.1||"},
  });
}

TEST(LogClients, APrefixIsNeverTheClientOrTheHost) {
  expect_senders({
      {"2026-03-01T12:00:00Z 192.0.2.1 - -", "192.0.2.1||"},
      {"2026-03-01T12:00:00Z - - -", "||"},
      {"2026-03-01T12:00:00Z - -", "unreadable"},
      {"20260301T120000Z - -", "unreadable"},
      {"2026-03-01T12:00:00Z web1 - - -", "||"},
      {"2026-03-01T12:00:00Z web1 192.0.2.1 -", "unreadable"},
      {"web1 192.0.2.1 -", "unreadable"},
      {"Mar  1 12:00:00 web1 nginx: - -", "unreadable"},
      {"Mar  1 12:00:00 web nginx - -", "unreadable"},
      {"Mar  1 12:00:00 10.0.0.5 - - -", "||"},
      {"2026-03-01T12:00:00Z stdout F - -", "unreadable"},
      {"2026-03-01T12:00:00Z web.example.org  - -", "unreadable"},
      {"<134>1 2026-03-01T12:00:00Z 10.0.0.5 nginx 12 access - - -", "unreadable"},
      {"12:00:00 - INFO - 192.0.2.1 - ann", "192.0.2.1||ann"},
      {"Mar  1 12:00:00 10.0.0.5 nginx: crawler.example.org - -", "crawler.example.org||"},
      {"Mar  1 12:00:00 10.0.0.5 crawler.example.org - -", "unreadable"},
      {"Mar  1 12:00:00 web1 httpd: example.org:443 192.0.2.1 - -", "192.0.2.1|example.org:443|"},
      {"<134>1 2026-03-01T12:00:00Z 10.0.0.5 - - - - - - -", "||"},
      {"<134>1 2026-03-01T12:00:00Z web1 nginx 12 access - 192.0.2.1 ident ann", "192.0.2.1||ann"},
      {"<134>1 2026-03-01T12:00:00Z 10.0.0.5 - - - - 192.0.2.1 - Ann Cole", "192.0.2.1||Ann Cole"},
      {"Mar  1 12:00:00 web1 nginx: message repeated 9 times: [ 192.0.2.1 - -", "unreadable"},
  });
}

TEST(LogClients, AUsersNameCannotChooseTheClient) {
  expect_senders({
      {"192.0.2.1 - x 6.6.6.6 - y", "192.0.2.1||x 6.6.6.6 - y"},
      {"example.org:443 192.0.2.1 - x 6.6.6.6 - y", "192.0.2.1|example.org:443|x 6.6.6.6 - y"},
      {"crawler.example.org - Ann Cole", "crawler.example.org||Ann Cole"},
  });
}

TEST(LogClients, AUsersNameCannotChooseTheClientBehindAPrefix) {
  for (const std::string prefix :
       {"", "2026-03-01T12:00:00Z ", "2026-03-01T12:00:00Z stdout F ", "web-1  | ", "[pod/web/nginx] ",
        "Mar  1 12:00:00 10.0.0.5 nginx[12]: ", "<134>1 2026-03-01T12:00:00Z 10.0.0.5 - - - - ",
        R"(<134>1 2026-03-01T12:00:00Z web1 web - - [a b="10.0.0.5 - c"] )"}) {
    for (const std::string client : {"192.0.2.1", "crawler.example.org", "laptop"}) {
      for (const std::string user :
           {"ann", "Mary - Jane", "a 198.51.100.2 b c", "10.9.9.9 - -", "x 6.6.6.6 - y",
            "a: message repeated 2", "<1>1 2026-03-01 a b c d - 6.6.6.6 - y"}) {
        EXPECT_EQ(read_sender(fmt::format("{}{} - {}", prefix, client, user)),
                  fmt::format("{}||{}", client, user))
            << prefix;
      }
    }
  }
}

TEST(LogClients, AHostNameIsNoNumberTimeOrMistypedAddress) {
  for (const std::string_view name :
       {"localhost", "a-1.example.org.", "1.2.0.192.pool.example", "5d41402abc"}) {
    EXPECT_TRUE(is_host_name(name)) << name;
  }
  for (const std::string_view other :
       {"", ".", "12", "2026-03-01", "12:00:00", "192.0.2", "a..b", "nginx:", "a b"}) {
    EXPECT_FALSE(is_host_name(other)) << other;
  }
  EXPECT_FALSE(is_host_name(std::string(254, 'a')));
}

}  // namespace
}  // namespace penstock::replay
