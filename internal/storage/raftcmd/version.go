package raftcmd

import (
	"reflect"
	"strconv"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Needs returns the lowest cluster version at which a command may be proposed.
//
// A command declares its version in the table of commands. A field that was added
// later, at any depth, declares its own with a tag, and counts when it is set:
//
//	Force bool `json:"force,omitzero" since:"2"`
//
// A command that gives an old field a new value, such as a new kind of edge, implements [versioned].
func Needs(command Command) storeapi.Version {
	_, version := newCommand(command.name())
	if c, ok := command.(versioned); ok {
		version = max(version, c.needs())
	}
	return max(version, fieldsNeed(reflect.ValueOf(command)))
}

// A versioned command needs a version that depends on the values in it.
type versioned interface {
	needs() storeapi.Version
}

func fieldsNeed(value reflect.Value) (version storeapi.Version) {
	switch value.Kind() {
	case reflect.Pointer:
		version = fieldsNeed(value.Elem())
	case reflect.Struct:
		for i := range value.NumField() {
			if field := value.Type().Field(i); isEncoded(field) && !value.Field(i).IsZero() {
				version = max(version, since(field), fieldsNeed(value.Field(i)))
			}
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		if value.Type().Elem().Kind() == reflect.Uint8 {
			break // bytes have no fields, and there may be millions
		}
		for _, element := range value.Seq2() {
			version = max(version, fieldsNeed(element))
		}
	default:
	}
	return version
}

func isEncoded(field reflect.StructField) bool {
	return (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-"
}

// since returns the version in a field's tag, or 0 if it has none.
func since(field reflect.StructField) storeapi.Version {
	version, _ := strconv.ParseUint(field.Tag.Get("since"), 10, 8)
	return storeapi.Version(version)
}
