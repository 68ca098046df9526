#include "data/download.h"

#include <curl/curl.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <future>
#include <thread>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/host.h"
#include "base/module.h"
#include "base/text.h"

namespace scoria::inline data {
namespace {

namespace fs = std::filesystem;

constexpr int kTries = 5;
constexpr double kSilentSeconds = 30;
constexpr int64_t kLongestWaitSeconds = 3600;

struct Curl {
  decltype(&curl_global_init) start;
  decltype(&curl_easy_init) open;
  decltype(&curl_easy_cleanup) close;
  decltype(&curl_easy_setopt) set;
  decltype(&curl_easy_perform) perform;
  decltype(&curl_easy_getinfo) get;
  decltype(&curl_easy_header) header;
  decltype(&curl_easy_strerror) describe;
};

const Curl& libcurl() {
  static const Curl loaded = [] {
    const Module module = Module::own_or_installed("libcurl.so.4");
    Curl curl{};
    module.bind(curl.start, "curl_global_init");
    module.bind(curl.open, "curl_easy_init");
    module.bind(curl.close, "curl_easy_cleanup");
    module.bind(curl.set, "curl_easy_setopt");
    module.bind(curl.perform, "curl_easy_perform");
    module.bind(curl.get, "curl_easy_getinfo");
    module.bind(curl.header, "curl_easy_header");
    module.bind(curl.describe, "curl_easy_strerror");
    return curl;
  }();
  return loaded;
}

// Parquet has its mark at both ends, and the footer's length before the last.
bool is_whole_shard(const Path& path) {
  if (std::error_code error; !fs::is_regular_file(path, error)) return false;
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  if (bytes.size() < 12 || !bytes.starts_with("PAR1") || !bytes.ends_with("PAR1")) return false;
  uint32_t footer = 0;
  std::memcpy(&footer, &bytes[bytes.size() - 8], sizeof(footer));
  return footer > 0 && footer <= bytes.size() - 12;
}

struct Progress {
  std::atomic<int64_t> bytes = 0;
  std::atomic<int> finished = 0;
  std::atomic<bool> has_failed = false;
};

struct Attempt {
  std::string fault;  // Empty if it worked.
  bool may_retry = true;
  int64_t seconds_to_wait = 0;  // As the server asks.
};

// By Retry-After, or by the hub's own header, which is like `RateLimit: "resolvers";r=0;t=55`.
int64_t seconds_until_allowed(CURL* curl, long status) {
  curl_off_t seconds = 0;
  libcurl().get(curl, CURLINFO_RETRY_AFTER, &seconds);
  curl_header* limit = nullptr;
  if (status == 429 && libcurl().header(curl, "RateLimit", 0, CURLH_HEADER, -1, &limit) == CURLHE_OK) {
    for (const std::string& field : split(limit->value, ';')) {
      if (trimmed(field).starts_with("t="))
        seconds = std::max(seconds, whole_number<curl_off_t>(trimmed(field).substr(2)).value_or(0));
    }
  }
  return std::min<int64_t>(seconds, kLongestWaitSeconds);
}

// A password may hold any sign, so all before the last @ goes.
std::string without_credentials(const std::string& url) {
  const size_t scheme = url.find("://"), start = scheme == std::string::npos ? 0 : scheme + 3, at = url.rfind('@');
  return at == std::string::npos ? url : url.substr(0, start) + url.substr(at + 1);
}

struct Wanted {
  std::string url;
  Path file;
  // Null if any file is whole that the server has sent to its end.
  std::function<bool(const Path&)> is_whole;
  const char *noun, *remedy;
};

// Adds the rest of the file to `part`.
Attempt fetch_rest(const Wanted& wanted, const Path& part, Progress& progress) {
  const std::string& url = wanted.url;
  struct Sink {
    std::unique_ptr<FILE, int (*)(FILE*)> file;
    Progress& progress;
    int error = 0;
  } sink{{std::fopen(part.c_str(), "abe"), std::fclose}, progress};
  if (!sink.file) fail_to_store("{}: cannot write: {}", part.string(), system_error_text());
  const curl_write_callback write = [](char* data, size_t, size_t size, void* context) -> size_t {
    Sink& to = *static_cast<Sink*>(context);
    to.progress.bytes += static_cast<int64_t>(size);
    if (std::fwrite(data, 1, size, to.file.get()) == size && std::fflush(to.file.get()) == 0) return size;
    to.error = errno;
    return CURL_WRITEFUNC_ERROR;
  };
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(libcurl().open(), libcurl().close);
  const auto set = [&](CURLoption option, auto value) { libcurl().set(curl.get(), option, value); };
  const long patience = std::max(static_cast<long>(scaled_timeout(kSilentSeconds)), 5L);
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_USERAGENT, "scoria");
  // libcurl keeps it from any other host that it is redirected to. An endpoint's own password comes first.
  if (const auto token = environment_variable("HF_TOKEN"); token && url == without_credentials(url)) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, std::string(trimmed(*token)).c_str());
  }
  for (const CURLoption on : {CURLOPT_FOLLOWLOCATION, CURLOPT_FAILONERROR, CURLOPT_NOSIGNAL, CURLOPT_LOW_SPEED_LIMIT})
    set(on, 1L);
  for (const CURLoption limit : {CURLOPT_CONNECTTIMEOUT, CURLOPT_LOW_SPEED_TIME}) set(limit, patience);
  set(CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(fs::file_size(part)));
  set(CURLOPT_WRITEFUNCTION, write);
  set(CURLOPT_WRITEDATA, &sink);
  // libcurl looks for these where it was first installed.
  const Path own_certificates = toolchain_directory() / "ssl/cacert.pem";
  const auto certificates = environment_variable("SSL_CERT_FILE");
  if (certificates || fs::exists(own_certificates))
    set(CURLOPT_CAINFO, certificates.value_or(own_certificates).c_str());
  const CURLcode code = libcurl().perform(curl.get());
  if (sink.error != 0)
    fail_to_store("{}: cannot write: {}", part.string(), std::generic_category().message(sink.error));
  long status = 0;
  libcurl().get(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  if (wanted.is_whole ? wanted.is_whole(part) : code == CURLE_OK) return {};
  // What was fetched cannot be continued.
  if (code == CURLE_OK || code == CURLE_RANGE_ERROR || status == 416) fs::remove(part);
  if (code == CURLE_OK) return {fmt::format("the server sent a file that is not {}", wanted.noun)};
  if (code != CURLE_HTTP_RETURNED_ERROR) return {libcurl().describe(code)};
  return {fmt::format("HTTP status {}", status), status >= 500 || status == 408 || status == 416 || status == 429,
          seconds_until_allowed(curl.get(), status)};
}

void download(const Wanted& wanted, Progress& progress) {
  const Path &file = wanted.file, part = file.string() + ".tmp";
  for (int tried = 1;; ++tried) {
    const Attempt attempt = fetch_rest(wanted, part, progress);
    if (attempt.fault.empty()) return fs::rename(part, file);
    if (!attempt.may_retry || tried == kTries)
      fail("cannot download {}: {}\n{}", without_credentials(wanted.url), attempt.fault, wanted.remedy);
    const int64_t seconds = std::max<int64_t>(1 << tried, attempt.seconds_to_wait + 1);
    warn("{}: {}; trying again in {} s", file.filename().string(), attempt.fault, seconds);
    std::this_thread::sleep_for(std::chrono::duration<double>(scaled_timeout(static_cast<double>(seconds))));
  }
}

void download_shard(const std::string& endpoint, const Path& file, Progress& progress) {
  if (fs::exists(file)) warn("{}: the shard is cut short, so it is fetched again", file.string());
  download({fmt::format("{}/datasets/karpathy/climbmix-400b-shuffle/resolve/main/{}",
                        endpoint.substr(0, endpoint.find_last_not_of('/') + 1), file.filename().string()),
            file, is_whole_shard, "a whole Parquet shard",
            "Run it again to resume, set HF_ENDPOINT to a mirror, or use scoria prepare --starter."},
           progress);
}

void download_all(const std::vector<Path>& files, const DownloadOptions& options) {
  Progress progress;
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(std::min<size_t>(options.workers, files.size()));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      try {
        for (size_t i = next++; i < files.size() && !progress.has_failed; i = next++, ++progress.finished)
          download_shard(options.endpoint, files[i], progress);
      } catch (...) {
        progress.has_failed = true;
        throw;
      }
    });
  }
  const Stopwatch clock;
  const auto show = [&] {
    show_progress(
        fmt::format("[{:<30}] {} of {} shards, {} at {}/s", std::string(30 * progress.finished / files.size(), '#'),
                    progress.finished.load(), files.size(), format_bytes(progress.bytes),
                    format_bytes(static_cast<uint64_t>(static_cast<double>(progress.bytes) / clock.seconds()))));
  };
  for (std::future<void>& worker : workers) {
    while (worker.wait_for(std::chrono::milliseconds(progress_redraws() ? 200 : 10000)) != std::future_status::ready)
      show();
  }
  show();
  end_progress();
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace

std::string hub_endpoint() {
  const std::string endpoint = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  return endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
}

void download_file(const std::string& url, const Path& file, int64_t bytes, const char* remedy) {
  libcurl().start(CURL_GLOBAL_DEFAULT);
  Wanted wanted{url, file, {}, "of the size that it announced", remedy};
  if (bytes >= 0) wanted.is_whole = [=](const Path& part) { return std::cmp_equal(fs::file_size(part), bytes); };
  Progress progress;
  download(wanted, progress);
}

std::string shard_name(int index) { return fmt::format("shard_{:05}.parquet", index); }

std::vector<Path> download_shards(const DownloadOptions& options) {
  make_directories(options.folder);
  const FileLock lock(options.folder / ".lock");
  const int count = options.shards < 0 ? kValidationShard : std::min(options.shards, kValidationShard);
  std::vector<Path> shards, missing;
  for (int i = 0; i <= count; ++i) {
    const std::string name = shard_name(i < count ? i : kValidationShard);
    const bool is_elsewhere = !options.other_copy.empty() && is_whole_shard(options.other_copy / name);
    shards.push_back((is_elsewhere ? options.other_copy : options.folder) / name);
    if (!is_whole_shard(shards.back())) missing.push_back(shards.back());
  }
  if (missing.empty()) return shards;
  note("downloading {} ClimbMix shard(s) of about 100 MB into {}", missing.size(), options.folder.string());
  libcurl().start(CURL_GLOBAL_DEFAULT);
  download_all(missing, options);
  return shards;
}

}  // namespace scoria::inline data
