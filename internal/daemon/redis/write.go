package redis

import "github.com/artifactd/artifactd/internal/storage/storeapi"

func (s *session) store(r *request, options storeapi.SetOptions) (stored bool, err error) {
	stored, _, err = s.writer.Set(s.ctx, s.key(r.args[0]), &r.value, options)
	return stored, notWritten(err)
}

func (s *session) set(r *request) error {
	options, err := parseSetOptions(r.args[1:])
	if err != nil {
		return err
	}
	stored, err := s.store(r, options)
	if stored {
		s.out.ok()
	} else if err == nil {
		s.out.null()
	}
	return err
}

// setFor makes SETEX or PSETEX, by rewriting it as SET with the given option.
func setFor(option string) func(*session, *request) error {
	return func(s *session, r *request) error {
		r.args = []string{r.args[0], option, r.args[1]}
		return s.set(r)
	}
}

func (s *session) setIfAbsent(r *request) error {
	stored, err := s.store(r, storeapi.SetOptions{IfAbsent: true})
	if err == nil {
		s.out.boolean(stored)
	}
	return err
}

func (s *session) delete(r *request) error {
	count, err := s.writer.DeleteAll(s.ctx, s.keys(r.args))
	if err == nil {
		s.out.integer(count)
	}
	return notWritten(err)
}

func (s *session) setTTL(r *request, ttl storeapi.TTL) error {
	changed, err := s.writer.SetTTL(s.ctx, s.key(r.args[0]), ttl)
	if err == nil {
		s.out.boolean(changed)
	}
	return notWritten(err)
}

func (s *session) persist(r *request) error { return s.setTTL(r, storeapi.TTL{}) }

func expire(unit int64) func(*session, *request) error {
	return func(s *session, r *request) error {
		length, err := parseTime(r.args[1], unit)
		if err != nil {
			return err
		}
		if length == 0 {
			r.args = r.args[:1]
			return s.delete(r)
		}
		return s.setTTL(r, storeapi.TTL{For: length})
	}
}
