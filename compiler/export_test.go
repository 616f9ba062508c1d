package compiler

// ForgetShapes makes the model take inputs of any shape, as if its file declared none.
func (m *Model) ForgetShapes() {
	for i := range m.code.Inputs {
		m.code.Inputs[i].Axes = nil
	}
}
