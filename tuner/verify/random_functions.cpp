#include "tuner/verify/random_functions.h"

#include <map>
#include <string>
#include <vector>

namespace attune {
namespace {

// In a rule, a capital stands for a text of that kind:
//
//   I  an int                         D  a divisor or a count of bits, which may be 0 or negative
//   B  a bool                         E  a small float that is exact
//   F  a float of at most about 4     S  a float that depends on the score, and is at most a few times it
//
// Kernels bound a mask over whole blocks, and step along a row where an int is linear in the key. For that:
//
//   J  an int that changes slowly     K  the same, which depends on the key
//   C  a bool of those                R  an int that is linear in the key, or nearly
//
// A kind's leaves end the recursion. In them, `$` is a place or a length, `#` a scalar's number, and `@` a
// load.
struct Kind {
  std::vector<std::string_view> leaves, rules;
};

const std::map<char, Kind>& grammar() {
  static const std::map<char, Kind> kGrammar = {
      {'I',
       {{"$", "$", "$", "$", "@", "@", "i#", "D"},
        {"I+I",
         "I-I",
         "I*I",
         "I//D",
         "(I-$)//D",
         "I%D",
         "(I-$)%D",
         "min(I,I)",
         "max(I,I)",
         "abs(I-I)",
         "-I",
         "~I",
         "I&I",
         "I|I",
         "I^I",
         "I<<D",
         "(I-$)>>D",
         "I if B else I",
         "int(E*3.0)",
         "int(B)",
         "I*1103515245>>20",
         "int(E*1e10)>>29"}}},
      {'D', {{"3", "4", "7", "16", "(-5)", "(-2)", "33", "i#"}, {"I%5-2", "I%3*17", "3", "8", "(-3)"}}},
      {'B',
       {{"@", "($%3==1)", "($<$)", "(($+$)%7<=3)"},
        {"I<I", "I>=I", "I%4==I%4", "I%3!=0", "E<E", "E<=E", "E!=E", "not B", "B and B", "B or B", "B^B",
         "bool(I&2)", "bool(E)", "B if B else B"}}},
      {'E',
       {{"(float($%17-8)*0.25)", "(float(($-$)%9)/4.0)", "0.5"},
        {"floor(E)", "E//0.5*0.5", "E%(-2.0)", "E%0.5", "float(I%9-4)*0.5", "float(B)", "min(E,E)", "-E"}}},
      {'F',
       {{"@", "@", "f#", "E"},
        {"tanh(F)", "exp(-abs(F))", "exp2(min(F,1.0))", "log(1.0+abs(F))", "log2(2.0+abs(E))", "sqrt(abs(E))",
         "F*F*0.25", "F/(1.0+abs(F))", "max(F,F)", "F if B else F", "(F-F)*0.5", "E"}}},
      {'J',
       {{"$", "$", "100", "i#", "@"}, {"J+J", "J-40", "J//2", "min(J,J)", "max(J,70)", "abs(J)", "J+i#"}}},
      {'K',
       {{"k", "k", "(k-p+64)", "(p-k)"},
        {"K+J//4", "K-30", "200-K", "-K+150", "~K+256", "abs(K-J)", "min(K,J+99)", "max(K,J-99)", "K//48*48",
         "(K-J)%300", "K//(-2)+150", "K*2-100", "(K>>5)*32", "K*8388608>>23", "K if C else J", "int(C)*200",
         "K&-64"}}},
      {'C',
       {{"(k<=p)", "(k>=130)", "(k//64!=1)"},
        {"K<J+64", "K>=J", "K<=128", "K//128==J//128", "K//128!=J//128", "bool(K//160)", "not C", "C and C",
         "C or C", "C^C", "C if C else C", "C and B"}}},
      {'R', {{"k"}, {"k-$", "$-k", "-k+5", "k-$+$", "abs($-k)", "k+k", "min($-k,50)", "R-$"}}},
      {'S',
       {{"score"},
        {"S+F",
         "S-F",
         "F-S",
         "S*(0.75+0.125*F)",
         "softcap(S,5.0)",
         "softcap(S,2.0+abs(F))",
         "max(S,0.0)",
         "min(S,F+2.0)",
         "abs(S)",
         "3.0*tanh(S)",
         "S/(1.0+abs(F))",
         "4.0*S/(2.0+abs(score))",
         "sqrt(1.0+S**2)",
         "log(1.0+S**2)",
         "log2(2.0+abs(S))",
         "exp(-abs(S))",
         "exp2(min(S,2.0))",
         "S if B else S",
         "0.5*score if score<0.0 else score",
         "min(S**2,9.0)*0.5",
         "(S+S)*0.5"}}}};
  return kGrammar;
}

class Author {
 public:
  Author(Dice& dice, bool by_place) : dice_(dice), by_place_(by_place) {
    const int first = dice.below(kElements);
    for (int number = 0; number < expr::kMaxTensors; ++number)
      tensors_[number] = {static_cast<expr::Element>((first + number) % kElements),
                          dice.pick({0, 1, 1, 1, 2, 2, 3, 4})};
  }

  // Its values are named, so that later ones can share them, and so that the text has little nesting.
  Expression write(std::string_view rule) {
    statements_.clear();
    named_.clear();
    const std::string result = expand(rule, 'B', kDepth);
    return Expression::parse(statements_ + result, "a random function");
  }

 private:
  static constexpr int kElements = enum_names(expr::Element{}).size();
  static constexpr int kDepth = 3;

  std::string any(char kind, int depth) {
    std::vector<std::string>& earlier = named_[kind];
    if (!earlier.empty() && dice_.one_in(6)) return earlier[dice_.below(static_cast<int>(earlier.size()))];
    const Kind& forms = grammar().at(kind);
    const bool is_leaf = depth <= 0 || (depth < kDepth && kind != 'S' && dice_.one_in(4));
    const std::vector<std::string_view>& choices = is_leaf ? forms.leaves : forms.rules;
    std::string text = expand(choices[dice_.below(static_cast<int>(choices.size()))], kind, depth - 1);
    if (is_leaf) return text;
    const std::string name = "v" + std::to_string(statements_.size());
    statements_ += name + "=" + text + ";";
    return earlier.emplace_back(name);
  }

  std::string expand(std::string_view rule, char kind, int depth) {
    std::string text;
    for (char letter : rule) {
      text += grammar().contains(letter) ? any(letter, depth)
              : letter == '$'            ? place()
              : letter == '#'            ? std::to_string(dice_.below(expr::kMaxScalars))
              : letter == '@'            ? load(kind, depth)
                                         : std::string(1, letter);
    }
    return text;
  }

  std::string place() {
    if (by_place_) return dice_.pick({"p", "p", "k", "k", "k", "h"});
    return dice_.pick({"q", "q", "p", "p", "k", "k", "k", "k", "h", "b", "q_len", "kv_len"});
  }

  std::string load(char kind, int depth) {
    const expr::Type type = kind == 'B'   ? expr::Type::kBool
                            : kind != 'F' ? expr::Type::kInt
                                          : expr::Type::kFloat;
    int number = dice_.below(expr::kMaxTensors);
    while (type_of(tensors_[number].element) != type) number = (number + 1) % expr::kMaxTensors;
    std::string text = "t" + std::to_string(number) + "_" + to_string(tensors_[number].element) + "[";
    for (int axis = 0; axis < tensors_[number].rank; ++axis) {
      const char* index = dice_.pick({"$", "$", "$", "$", "$-$", "-1-$", "$*65536", depth >= -1 ? "I" : "2"});
      text += (axis > 0 ? "," : "") + expand(index, 'I', depth);
    }
    return text + "]";
  }

  Dice& dice_;
  bool by_place_;
  std::array<Captures::Tensor, expr::kMaxTensors> tensors_{};
  std::string statements_;
  std::map<char, std::vector<std::string>> named_;
};

}  // namespace

RandomFunctions random_functions(Dice& dice, bool by_place) {
  Author author(dice, by_place);
  // Whatever B comes to, each of its values shows in the result. Some keys are always seen.
  return {
      author.write(dice.pick({"S+F", "S-F", "S+0.02*F*R", "score-0.03*f#*R", "S+F if B^(k%8!=3) else -inf"})),
      author.write(dice.pick({"B^((k+p)%4==0)", "B^(k%3==0)", "(B^(k%5==1)) and k<=p+i7+20", "C or k<3",
                              "C or k==p", "C^(k<64)"}))};
}

}  // namespace attune
