// A step's products, as one stream of MFMAs in an order that is computed here and that LLVM must keep.
//
// Left alone, LLVM saves registers by reading each operand from LDS just before its MFMA, which then waits
// for it.
#pragma once

#include <deque>
#include <map>

#include "templates/tile/cdna/fragments.h"

namespace attune::inline kernel_parts {

class MfmaStream {
 public:
  MfmaStream(Builder& b, const TargetSpec& spec, int fragments_ahead)
      : b_(b), spec_(spec), fragments_ahead_(fragments_ahead), size_(spec.matrix_rows) {}

  // What one fragment from each lane covers of the depth.
  int depth() const { return kChunkElements * wave_size(spec_.arch) / size_; }

  // Queues sum += left * right, where each of left's registers is a fragment. With `read_left` they are only
  // places, each of which is read along with the first of the right factor's fragments that it meets.
  void add(const Tile& sum, const Tile& left, FragmentReader right, FragmentReader read_left,
           bool is_gathered);
  int queued() const;

  // Emits the oldest `products` of those queued. The operations of `filler` are spread through the gaps
  // between MFMAs. `after_reads` follows them and the last read, with a few MFMAs still to come.
  void run(int products, ir::Deferred filler = {}, const ir::Body& after_reads = {});

  // Idles until the last MFMA's result may be read. LLVM 22 counts such wait states along only one of the two
  // paths around a short branch, and may leave too few. So this follows every run that such a branch might
  // follow.
  void drain() const;

  // The oldest product's result. It must have been emitted.
  Registers take();

 private:
  struct Product {
    Registers sums;  // One vector for each MFMA's result.
    Registers fragments;
    FragmentReader read, read_left;
    int together;      // Fragments that one MFMA takes.
    bool is_gathered;  // See gathered_fragment.
    bool emitted = false;
    Value words;                                 // The last that were read of the right factor.
    std::map<std::pair<int, int>, Value> right;  // The fragments that have been read, by column and position.
  };

  // One fragment of the right factor, and the MFMAs that take it.
  struct Item {
    Product* product;
    int column;
    int position;
  };

  static std::vector<Item> items_of(Product& product);
  void read(const Item& item) const;
  void pick(const Item& item) const;
  void multiply(const Item& item, const ir::Body& between) const;

  bool has_double_rate() const { return is_fp8(spec_.type) && traits(spec_.arch).double_rate_fp8; }
  int instructions_per_fragment() const;
  Value mfma(Value left, Value right, Value sum, int part) const;

  Builder& b_;
  const TargetSpec& spec_;
  int fragments_ahead_;
  int size_;  // Rows and columns of an MFMA.
  std::deque<Product> products_;
};

}  // namespace attune::inline kernel_parts
