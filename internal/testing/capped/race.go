//go:build race

package capped

const race = true
