#include "data/corpus.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/formats.h"
#include "base/hash.h"

namespace scoria::inline data {
namespace {

constexpr std::string_view kMagic = "SCORIACP";
// Checking this much takes a few hundredths of a second.
constexpr size_t kMostBytesCheckedAtOnce = 256 << 20;

struct Header {
  std::array<char, 8> magic;
  uint32_t format, token_bytes;
  uint64_t table_offset, chunks;
  uint64_t checksum;  // Of the fields above, the table and the tokenizer.
};
static_assert(sizeof(Header) == 40 && sizeof(ChunkEntry) == 32);

template <class T>
std::string_view bytes_of(const T* data, size_t count) {
  return {reinterpret_cast<const char*>(data), count * sizeof(T)};
}

template <class T>
T read_at(const char* data, size_t index = 0) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

uint64_t checksum_of(const Header& header, std::string_view tail) {
  return hash64(bytes_of(&header, 1).substr(0, offsetof(Header, checksum))) ^ hash64(tail);
}

uint32_t token_bytes_for(const Tokenizer& tokenizer) { return tokenizer.vocab_size() <= 1 << 16 ? 2 : 4; }

// A checksum does not show that another program has written these right.
bool has_valid_documents(const char* data, const ChunkEntry& entry, size_t token_bytes, uint32_t vocab) {
  uint32_t end = 0, highest = 0;
  for (size_t i = 0; i < entry.documents; ++i) {
    if (read_at<uint32_t>(data, i) <= end) return false;
    end = read_at<uint32_t>(data, i);
  }
  data += entry.documents * sizeof(uint32_t);
  for (size_t i = 0; token_bytes == 2 && i < entry.tokens; ++i)
    highest = std::max<uint32_t>(highest, read_at<uint16_t>(data, i));
  for (size_t i = 0; token_bytes == 4 && i < entry.tokens; ++i) highest = std::max(highest, read_at<uint32_t>(data, i));
  return end == entry.tokens && highest < vocab;
}

[[noreturn]] void refuse_as_damaged(const Path& file) {
  refuse("{}: the corpus is damaged; run scoria prepare again", file.string());
}

}  // namespace

Path corpus_file(const Path& folder) { return folder / "corpus.bin"; }

bool begins_as_corpus(const Path& file) {
  return kMagic.starts_with(MappedFile(file).bytes().substr(0, kMagic.size()));
}

CorpusWriter::CorpusWriter(const Path& folder, Tokenizer tokenizer)
    : file_(corpus_file(folder)), tokenizer_(std::move(tokenizer)) {
  file_.write(std::string(sizeof(Header), '\0'));
}

void CorpusWriter::add(const EncodedChunk& chunk, Role role) {
  if (chunk.ids.size() > UINT32_MAX) refuse("128 documents in a row hold more than 4 billion tokens; split them");
  std::string data(bytes_of(chunk.ends.data(), chunk.ends.size()));
  if (token_bytes_for(tokenizer_) == 4) {
    data += bytes_of(chunk.ids.data(), chunk.ids.size());
  } else {
    data += bytes_of(std::vector<uint16_t>(chunk.ids.begin(), chunk.ids.end()).data(), chunk.ids.size());
  }
  entries_.push_back({file_.size(), hash64(data), chunk.text_bytes, static_cast<uint32_t>(chunk.ids.size()),
                      static_cast<uint16_t>(chunk.ends.size()), static_cast<uint16_t>(role)});
  file_.write(data);
}

std::string CorpusWriter::table_and_tokenizer() const {
  return std::string(bytes_of(entries_.data(), entries_.size())) + tokenizer_.stored();
}

std::string CorpusWriter::digest() const { return scoria::digest(table_and_tokenizer()); }

void CorpusWriter::commit() {
  const std::string tail = table_and_tokenizer();
  Header header{read_at<std::array<char, 8>>(kMagic.begin()),
                kCorpusFormat.number,
                token_bytes_for(tokenizer_),
                file_.size(),
                entries_.size(),
                0};
  header.checksum = checksum_of(header, tail);
  file_.write(tail);
  file_.overwrite(0, bytes_of(&header, 1));
  file_.commit();
}

size_t CorpusSplit::chunk_of(int64_t document) const {
  return std::ranges::upper_bound(first_documents_, document) - first_documents_.begin() - 1;
}

const char* CorpusSplit::chunk_data(size_t chunk) const {
  const ChunkEntry& entry = chunks_[chunk];
  const std::string_view data =
      file_->bytes().substr(entry.offset, entry.documents * sizeof(uint32_t) + entry.tokens * token_bytes_);
  if (!is_checked_[chunk] &&
      (hash64(data) != entry.checksum || !has_valid_documents(data.begin(), entry, token_bytes_, vocab_)))
    refuse_as_damaged(path_);
  is_checked_[chunk] = true;
  return data.begin();
}

std::pair<uint32_t, uint32_t> CorpusSplit::bounds(int64_t document) const {
  const size_t chunk = chunk_of(document), index = document - first_documents_[chunk];
  const char* ends = chunk_data(chunk);
  return {index == 0 ? 0 : read_at<uint32_t>(ends, index - 1), read_at<uint32_t>(ends, index)};
}

int64_t CorpusSplit::document_length(int64_t document) const {
  const auto [begin, end] = bounds(document);
  return end - begin;
}

void CorpusSplit::read(int64_t document, std::span<int32_t> ids, int64_t first) const {
  const size_t chunk = chunk_of(document);
  const char* data =
      chunk_data(chunk) + chunks_[chunk].documents * sizeof(uint32_t) + (bounds(document).first + first) * token_bytes_;
  for (size_t i = 0; i < ids.size(); ++i)
    ids[i] = token_bytes_ == 2 ? read_at<uint16_t>(data, i) : read_at<int32_t>(data, i);
}

Corpus::Corpus(const Path& folder) : folder_(std::filesystem::absolute(folder).lexically_normal()) {
  const Path path = corpus_file(folder);
  if (std::error_code error; !std::filesystem::exists(path, error)) {
    refuse("{}: there is no corpus here; make one with scoria prepare PATH... --out DIR", folder.string());
  }
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view bytes = file->bytes();
  if (bytes.size() < sizeof(Header) || !bytes.starts_with(kMagic)) refuse_as_damaged(path);
  const auto header = read_at<Header>(bytes.begin());
  // Before the checksum, which a newer format may compute otherwise.
  kCorpusFormat.check(path, int64_t{header.format});
  if (header.table_offset > bytes.size() || checksum_of(header, bytes.substr(header.table_offset)) != header.checksum)
    refuse_as_damaged(path);
  const std::string_view tail = bytes.substr(header.table_offset);
  if (header.chunks > tail.size() / sizeof(ChunkEntry) || (header.token_bytes != 2 && header.token_bytes != 4))
    refuse_as_damaged(path);
  digest_ = scoria::digest(tail);
  tokenizer_ = Tokenizer::from_stored(std::string(tail.substr(header.chunks * sizeof(ChunkEntry))));
  for (size_t i = 0; i < header.chunks; ++i) {
    const auto entry = read_at<ChunkEntry>(tail.begin(), i);
    const uint64_t size = entry.documents * sizeof(uint32_t) + uint64_t{entry.tokens} * header.token_bytes;
    if (entry.role >= splits_.size() || entry.offset > bytes.size() || size > bytes.size() - entry.offset ||
        entry.text_bytes < 0 || entry.text_bytes > INT64_MAX - splits_.at(entry.role).bytes_)
      refuse_as_damaged(path);
    CorpusSplit& split = splits_.at(entry.role);
    split.chunks_.push_back(entry);
    split.first_documents_.push_back(split.documents() + entry.documents);
    split.first_tokens_.push_back(split.tokens() + entry.tokens);
    split.bytes_ += entry.text_bytes;
  }
  for (CorpusSplit& split : splits_) {
    split.path_ = path;
    split.file_ = file;
    split.token_bytes_ = header.token_bytes;
    split.vocab_ = tokenizer_->vocab_size();
    split.is_checked_.resize(split.chunks_.size());
    for (size_t i = 0; bytes.size() <= kMostBytesCheckedAtOnce && i < split.chunks_.size(); ++i) split.chunk_data(i);
  }
  file->release_pages();
}

}  // namespace scoria::inline data
