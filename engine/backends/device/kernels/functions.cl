// These stay out of `map`, whose every use would otherwise pay for the registers of pow and sin.
FUNCTION float function_of(int which, float a, float b) {
  // clang-format off
  switch (which) {
    case formula_abs:     return fabs(a);
    case formula_cos:     return cos(a);
    case formula_erf:     return erf(a);
    case formula_exp:     return exp(a);
    case formula_log:     return log(a);
    case formula_sin:     return sin(a);
    case formula_sqrt:    return sqrt(a);
    case formula_power:   return pow(a, b);
    case formula_maximum: return beats(a, b) ? a : b;
    case formula_minimum: return beats(-a, -b) ? a : b;
    default:              return NAN;
  }
  // clang-format on
}

KERNEL map_function(GLOBAL const Real* a, GLOBAL const Real* b, GLOBAL Real* y, struct Walk a_walk,
                    struct Walk b_walk, int which) {
  FOR_EACH_ITEM (i, a_walk.count) {
    put(y, i, function_of(which, get(a, offset_of(a_walk, i)), get(b, offset_of(b_walk, i))));
  }
}

KERNEL select_elements(GLOBAL const int* condition, GLOBAL const Real* a, GLOBAL const Real* b,
                       GLOBAL Real* y, struct Walk condition_walk, struct Walk a_walk,
                       struct Walk b_walk) {
  FOR_EACH_ITEM (i, a_walk.count) {
    put(y, i,
        condition[offset_of(condition_walk, i)] != 0 ? get(a, offset_of(a_walk, i))
                                                     : get(b, offset_of(b_walk, i)));
  }
}
