#include "framework/weights/scatter.h"

#include <algorithm>
#include <sstream>

#include "framework/weights/boxes.h"
#include "framework/weights/pieces.h"

namespace trainer::weights {
namespace {

/// A box that a rank wants, and the number of elements in which it must arrive.
struct Request {
  Piece piece;
  int64_t chunk = 0;

  std::string encode() const {
    std::ostringstream out;
    out << chunk << ' ' << static_cast<int>(piece.dtype) << ' ' << piece.shape.size() << ' ';
    for (const Shape* axes : {&piece.shape, &piece.box.offset, &piece.box.extent}) {
      for (const int64_t value : *axes) out << value << ' ';
    }
    out << piece.name;
    return out.str();
  }

  static Request decode(const std::string& text) {
    std::istringstream in(text);
    Request request;
    Piece& piece = request.piece;
    int dtype = 0;
    size_t rank = 0;
    in >> request.chunk >> dtype >> rank;
    piece.dtype = static_cast<DType>(dtype);
    for (Shape* axes : {&piece.shape, &piece.box.offset, &piece.box.extent}) {
      axes->resize(rank);
      for (int64_t& value : *axes) in >> value;
    }
    piece.name = text.substr(static_cast<size_t>(in.tellg()) + 1);
    return request;
  }
};

/// In each round, every rank gets its next piece. A rank that fails still sends and receives to the
/// end of the round, so that none is left waiting, and then all of them throw.
class Scatter {
 public:
  Scatter(Source* source, Staging& staging, const comm::World& world)
      : source_(source), staging_(staging), world_(world), capacity_(staging.capacity()) {
    world.broadcast(std::as_writable_bytes(std::span(&capacity_, 1)));
    capacity_ = std::min(capacity_, staging.capacity());
    spare_ = staging.borrow(capacity_);
  }

  void round(const Piece* piece) {
    Tensor storage;
    world_.agree([&] {
      if (piece) storage = target_of(*piece, staging_.device());
    });
    const Request own = piece ? Request{*piece, capacity_ / size_of(piece->dtype)} : Request();
    const std::vector<std::string> requests = world_.gather(piece ? own.encode() : "");

    std::map<std::string, std::vector<int>> ranks_of;
    for (int rank = 0; rank < std::ssize(requests); ++rank) {
      if (!requests[rank].empty()) ranks_of[requests[rank]].push_back(rank);
    }
    for (const auto& [text, ranks] : ranks_of) serve(Request::decode(text), ranks, storage);
    if (piece && !world_.is_root()) {
      for_each_chunk(piece->box, own.chunk, [&](const Box& chunk, int64_t first) {
        pass(chunk.count() * size_of(piece->dtype), storage.view(first, chunk.extent),
             [&](std::span<std::byte> bytes) { world_.receive(0, bytes); });
      });
    }
    world_.agree([&] {
      if (failure_) std::rethrow_exception(failure_);
      if (piece) commit(*piece, storage, staging_.device());
    });
  }

 private:
  void attempt(const std::function<void()>& work) {
    try {
      if (!failure_) work();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }

  /// Runs `exchange` once, even if the device fails, and keeps its bytes in `to` if there is one.
  void pass(int64_t bytes, const Tensor& to,
            const std::function<void(std::span<std::byte>)>& exchange) {
    bool exchanged = false;
    const auto once = [&](std::span<std::byte> buffer) {
      exchanged = true;
      exchange(buffer);
    };
    attempt([&] { to ? staging_.upload(to, once) : once(staging_.borrow(bytes)); });
    if (!exchanged) exchange(spare_.first(bytes));
  }

  void serve(const Request& request, const std::vector<int>& ranks, const Tensor& own_storage) {
    const Piece& piece = request.piece;
    attempt([&] { holder_of(source_, piece.name, piece.shape); });
    for_each_chunk(piece.box, request.chunk, [&](const Box& chunk, int64_t first) {
      const Tensor kept = ranks.front() == 0 ? own_storage.view(first, chunk.extent) : Tensor();
      pass(chunk.count() * size_of(piece.dtype), kept, [&](std::span<std::byte> bytes) {
        attempt([&] { source_->read(piece.name, chunk, piece.dtype, bytes); });
        for (const int rank : ranks) {
          if (rank != 0) world_.send(rank, bytes);
        }
      });
    });
  }

  Source* source_;
  Staging& staging_;
  const comm::World& world_;
  int64_t capacity_;            // what fits both this rank's buffers and rank 0's
  std::span<std::byte> spare_;  // for the messages that follow a failure
  std::exception_ptr failure_;
};

}  // namespace

void scatter_from_root(Source* source, std::span<const Piece> pieces, Staging& staging,
                       const comm::World& world, const std::function<void()>& pause) {
  std::vector<int64_t> counts(world.size());
  counts[world.rank()] = std::ssize(pieces);
  world.sum(counts);
  const size_t rounds = *std::max_element(counts.begin(), counts.end());

  Scatter scatter(source, staging, world);
  for (size_t index = 0; index < rounds; ++index) {
    scatter.round(index < pieces.size() ? &pieces[index] : nullptr);
    pause();
  }
}

}  // namespace trainer::weights
