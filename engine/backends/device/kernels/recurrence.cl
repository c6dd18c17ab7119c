// The cells of LSTM and GRU, on the workspace. A work item takes one unit of one example. Beyond an
// example's length its states and their gradients pass through, and all else is 0.

// Where one unit's values are in this step.
struct Unit {
  int active;
  Index j;
  Index state;  // in the [batch, size] arrays
  Index kept;   // in the [batch, steps, size] arrays
  Index gate;   // its first gate; the others follow a `size` apart
  Index y;
};

FUNCTION struct Unit unit_of(GLOBAL const float* m, struct Cells s, Index i) {
  const Index example = i / s.size;
  const Index j = i - example * s.size;
  const Index row = example * s.steps + s.time;
  const struct Unit u = {(float)s.time < m[s.lengths + example],
                         j,
                         i,
                         row * s.size + j,
                         s.gates + row * 4 * s.size + j,
                         s.y + row * s.y_row + j};
  return u;
}

FUNCTION float gate_sum(GLOBAL const float* m, struct Cells s, struct Unit u, Index gate) {
  return m[u.gate + gate * s.size] + m[s.bias + gate * s.size + u.j];
}

FUNCTION float through_peephole(GLOBAL const float* m, struct Cells s, struct Unit u, Index which,
                                float value) {
  return s.peepholes < 0 ? 0.0f : m[s.peepholes + which * s.size + u.j] * value;
}

FUNCTION void set_gates(GLOBAL float* m, struct Cells s, struct Unit u, float a, float b, float c,
                        float d) {
  m[u.gate] = u.active ? a : 0.0f;
  m[u.gate + s.size] = u.active ? b : 0.0f;
  m[u.gate + 2 * s.size] = u.active ? c : 0.0f;
  m[u.gate + 3 * s.size] = u.active ? d : 0.0f;
}

FUNCTION void set_state(GLOBAL float* m, struct Cells s, struct Unit u, float h) {
  m[s.h_before + u.kept] = u.active ? m[s.h + u.state] : 0.0f;
  if (u.active) m[s.h + u.state] = h;
  if (s.y >= 0) m[u.y] = u.active ? h : 0.0f;
}

FUNCTION float state_gradient(GLOBAL const float* m, struct Cells s, struct Unit u) {
  return m[s.dh + u.state] + (s.y >= 0 ? m[u.y] : 0.0f);
}

// A NaN in the padding would otherwise reach the weights' gradients.
KERNEL clear_padding(GLOBAL float* m, Index x, Index lengths, struct Axis steps) {
  FOR_EACH_ITEM (i, steps.outer * steps.size * steps.inner) {
    const Index row = i / steps.inner;
    if ((float)(row % steps.size) >= m[lengths + row / steps.size]) m[x + i] = 0.0f;
  }
}

KERNEL lstm_cell(GLOBAL float* m, struct Cells s) {
  FOR_EACH_ITEM (i, s.batch * s.size) {
    const struct Unit u = unit_of(m, s, i);
    const float c = m[s.c + i];
    const float input = sigmoid(gate_sum(m, s, u, 0) + through_peephole(m, s, u, 0, c));
    const float forget = sigmoid(gate_sum(m, s, u, 1) + through_peephole(m, s, u, 1, c));
    const float candidate = tanh(gate_sum(m, s, u, 2));
    const float new_c = forget * c + input * candidate;
    const float output = sigmoid(gate_sum(m, s, u, 3) + through_peephole(m, s, u, 2, new_c));
    set_gates(m, s, u, input, forget, candidate, output);
    set_state(m, s, u, output * tanh(new_c));
    m[s.c_before + u.kept] = c;
    m[s.c_after + u.kept] = new_c;
    if (u.active) m[s.c + i] = new_c;
  }
}

KERNEL lstm_cell_grad(GLOBAL float* m, struct Cells s) {
  FOR_EACH_ITEM (i, s.batch * s.size) {
    const struct Unit u = unit_of(m, s, i);
    const float input = m[u.gate];
    const float forget = m[u.gate + s.size];
    const float candidate = m[u.gate + 2 * s.size];
    const float output = m[u.gate + 3 * s.size];
    const float c = m[s.c_before + u.kept];
    const float new_c = m[s.c_after + u.kept];
    const float squashed = tanh(new_c);
    const float dh = state_gradient(m, s, u);
    const float doutput = dh * squashed * (output * (1.0f - output));
    const float dc = m[s.dc + i] + dh * output * (1.0f - squashed * squashed) +
                     through_peephole(m, s, u, 2, doutput);
    const float dinput = dc * candidate * (input * (1.0f - input));
    const float dforget = dc * c * (forget * (1.0f - forget));
    set_gates(m, s, u, dinput, dforget, dc * input * (1.0f - candidate * candidate), doutput);
    if (s.peepholes >= 0) {
      GLOBAL float* terms = m + s.peephole_terms + 3 * (u.kept - u.j) + u.j;
      terms[0] = u.active ? dinput * c : 0.0f;
      terms[s.size] = u.active ? dforget * c : 0.0f;
      terms[2 * s.size] = u.active ? doutput * new_c : 0.0f;
    }
    if (!u.active) continue;
    m[s.dh + i] = 0.0f;
    m[s.dc + i] =
        dc * forget + through_peephole(m, s, u, 0, dinput) + through_peephole(m, s, u, 1, dforget);
  }
}

// Opens the reset gate, and prepares what r_n multiplies.
KERNEL gru_reset(GLOBAL float* m, struct Cells s) {
  FOR_EACH_ITEM (i, s.batch * s.size) {
    const struct Unit u = unit_of(m, s, i);
    m[u.gate] = sigmoid(gate_sum(m, s, u, 0));
    m[s.c_before + u.kept] = u.active ? (s.reset_after ? 1.0f : m[u.gate]) * m[s.h + i] : 0.0f;
  }
}

KERNEL gru_cell(GLOBAL float* m, struct Cells s) {
  FOR_EACH_ITEM (i, s.batch * s.size) {
    const struct Unit u = unit_of(m, s, i);
    const float reset = m[u.gate];
    const float update = sigmoid(gate_sum(m, s, u, 1));
    const float recurrent = gate_sum(m, s, u, 3);
    const float candidate = tanh(gate_sum(m, s, u, 2) + (s.reset_after ? reset : 1.0f) * recurrent);
    set_gates(m, s, u, reset, update, candidate, recurrent);
    set_state(m, s, u, (1.0f - update) * candidate + update * m[s.h + i]);
  }
}

// Without reset_after the reset gate stays as it is, for gru_reset_grad.
KERNEL gru_cell_grad(GLOBAL float* m, struct Cells s) {
  FOR_EACH_ITEM (i, s.batch * s.size) {
    const struct Unit u = unit_of(m, s, i);
    const float reset = m[u.gate];
    const float update = m[u.gate + s.size];
    const float candidate = m[u.gate + 2 * s.size];
    const float dh = state_gradient(m, s, u);
    const float dcandidate = dh * (1.0f - update) * (1.0f - candidate * candidate);
    const float dupdate = dh * (m[s.h_before + u.kept] - candidate) * (update * (1.0f - update));
    const float dreset = dcandidate * m[u.gate + 3 * s.size] * (reset * (1.0f - reset));
    set_gates(m, s, u, s.reset_after ? dreset : reset, dupdate, dcandidate,
              s.reset_after ? dcandidate * reset : dcandidate);
    if (u.active) m[s.dh + i] = dh * update;
  }
}

// dc holds the gradient of r_n's operand.
KERNEL gru_reset_grad(GLOBAL float* m, struct Cells s) {
  FOR_EACH_ITEM (i, s.batch * s.size) {
    const struct Unit u = unit_of(m, s, i);
    if (!u.active) continue;
    const float reset = s.reset_after ? 1.0f : m[u.gate];
    m[s.dh + i] += m[s.dc + i] * reset;
    if (!s.reset_after) m[u.gate] = m[s.dc + i] * m[s.h_before + u.kept] * (reset * (1.0f - reset));
  }
}
