#include "data/download.h"

#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "base/json.h"
#include "data/parquet_file.h"
#include "support/loopback_server.h"
#include "support/support.h"
#include "support/text.h"

namespace scoria {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

enum class Fault : uint8_t { none, busy, hangs_up, ignores_range, sends_half, limits_rate, asks_to_wait };

// Serves one file under every shard's name, on the loopback interface, behind a redirect.
class ShardServer {
 public:
  explicit ShardServer(std::string shard) : shard_(std::move(shard)) {}

  const std::string& url() const { return server_.url(); }
  void plan(int shard, std::deque<Fault> faults) {
    const std::scoped_lock lock(mutex_);
    faults_[shard_name(shard)] = std::move(faults);
  }
  // The first byte that each request asked for.
  std::vector<size_t> starts(int shard) {
    const std::scoped_lock lock(mutex_);
    return starts_[shard_name(shard)];
  }
  std::string requests() { return server_.requests(); }

 private:
  std::string answer(const std::string& request) {
    const std::string name = request.substr(request.find("shard_"), shard_name(0).size());
    if (request.starts_with("GET /datasets/karpathy/climbmix-400b-shuffle/resolve/main/shard_"))
      return http_response("302 Found\r\nLocation: /store/" + name, "");
    if (!request.starts_with("GET /store/") || name == shard_name(5)) return http_response("404 Not Found", "");
    const std::scoped_lock lock(mutex_);
    const size_t range = request.find("bytes="),
                 start = range == std::string::npos ? 0 : std::stoul(request.substr(range + 6));
    starts_[name].push_back(start);
    const Fault fault = faults_[name].empty() ? Fault::none : faults_[name].front();
    if (fault != Fault::none) faults_[name].pop_front();
    if (fault == Fault::busy) return http_response("503 Service Unavailable", "");
    if (fault == Fault::limits_rate) return http_response("429 Too Many\r\nratelimit: \"resolvers\";r=0;t=280", "");
    if (fault == Fault::asks_to_wait) return http_response("503 Busy\r\nRetry-After: 90", "");
    if (fault == Fault::sends_half) return http_response("200 OK", shard_.substr(0, shard_.size() / 2));
    const size_t sent = fault == Fault::hangs_up ? 100 : SIZE_MAX;
    if (start == 0 || fault == Fault::ignores_range) return http_response("200 OK", shard_, sent);
    return http_response(
        fmt::format("206 Partial Content\r\nContent-Range: bytes {}-{}/{}", start, shard_.size() - 1, shard_.size()),
        shard_.substr(start), sent);
  }

  std::string shard_;
  std::mutex mutex_;
  std::map<std::string, std::deque<Fault>> faults_;
  std::map<std::string, std::vector<size_t>> starts_;
  LoopbackServer server_{[this](const std::string& request) { return answer(request); }};
};

class Download : public testing::Test {
 protected:
  std::string make_shard() {
    write_parquet(home_ / "shard", "text", {{sample_text(9, 1), sample_text(9, 2), sample_text(9, 3)}});
    return read_file(home_ / "shard");
  }

  ProcessResult prepare(int shards) {
    Command command =
        scoria_command({"prepare", "--num-shards", std::to_string(shards), "--download-workers", "3", "--json"});
    command.environment = {
        {"HF_ENDPOINT", endpoint_}, {"HF_TOKEN", "made-up"},       {"no_proxy", "*"},
        {"HOME", home_.path()},     {"SCORIA_HOME", home_.path()}, {"SCORIA_TIMEOUT_SCALE", "0.001"}};
    return run_process(command, 120);
  }

  Path saved(int shard) const { return home_ / "climbmix" / shard_name(shard); }

  TemporaryDirectory home_;
  std::string shard_ = make_shard();
  ShardServer server_{shard_};
  std::string endpoint_ = server_.url();
};

TEST_F(Download, RetriesResumesAndFetchesATruncatedShardAgain) {
  server_.plan(0, {Fault::busy, Fault::hangs_up, Fault::hangs_up});
  server_.plan(1, {Fault::hangs_up, Fault::ignores_range});
  server_.plan(2, {Fault::sends_half});
  const ProcessResult result = prepare(3);
  ASSERT_EQ(result.exit_code, 0) << result.errors;
  EXPECT_EQ(SortedJson::parse(result.output)["documents"], 12);
  EXPECT_EQ(SortedJson::parse(result.output)["validation"]["documents"], 3);
  EXPECT_THAT(result.errors, HasSubstr("####] 4 of 4 shards"));
  EXPECT_THAT(server_.starts(0), ElementsAre(0, 0, 100, 200));
  EXPECT_THAT(server_.starts(1), ElementsAre(0, 100, 0));
  EXPECT_THAT(server_.starts(2), ElementsAre(0, 0));

  write_file(saved(2), shard_.substr(0, 300));
  EXPECT_THAT(prepare(3).errors, HasSubstr("cut short, so it is fetched again"));
  for (const int shard : {0, 1, 2, kValidationShard}) EXPECT_EQ(read_file(saved(shard)), shard_);
  EXPECT_EQ(server_.starts(kValidationShard).size(), 1);
}

TEST_F(Download, GivesUpAfterFiveTriesAndContinuesNextTime) {
  server_.plan(0, std::deque(5, Fault::hangs_up));
  const ProcessResult result = prepare(1);
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.errors, HasSubstr("cannot download " + server_.url()));
  EXPECT_EQ(prepare(1).exit_code, 0);
  EXPECT_THAT(server_.starts(0), ElementsAre(0, 100, 200, 300, 400, 500));
  EXPECT_THAT(prepare(6).errors, HasSubstr("shard_00005.parquet: HTTP status 404\n"));
}

TEST_F(Download, SendsTheTokenAndWaitsAsLongAsTheHubAsks) {
  server_.plan(0, {Fault::limits_rate, Fault::asks_to_wait});
  const Stopwatch clock;
  const ProcessResult result = prepare(1);
  EXPECT_EQ(result.exit_code, 0) << result.errors;
  EXPECT_GT(clock.seconds(), 0.001 * (280 + 90));
  EXPECT_THAT(result.errors, testing::AllOf(HasSubstr("again in 281 s"), HasSubstr("again in 91 s")));
  EXPECT_THAT(server_.requests(), HasSubstr("Authorization: Bearer made-up\r\n"));
}

TEST_F(Download, NeverPrintsTheEndpointsPassword) {
  endpoint_.insert(std::strlen("http://"), "me:sesame@");
  const ProcessResult result = prepare(6);
  EXPECT_THAT(result.errors,
              testing::AllOf(HasSubstr("cannot download " + server_.url()), testing::Not(HasSubstr("sesame"))));
  EXPECT_THAT(server_.requests(), HasSubstr("Authorization: Basic "));
}

TEST_F(Download, UsesShardsThatAutoresearchAlreadyHas) {
  make_directories(home_ / ".cache/autoresearch/data");
  write_file(home_ / ".cache/autoresearch/data" / shard_name(0), shard_);
  EXPECT_EQ(prepare(1).exit_code, 0);
  EXPECT_THAT(server_.starts(0), testing::IsEmpty());
}

}  // namespace
}  // namespace scoria
